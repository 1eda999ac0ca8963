"""The facts that a compiled graph depends on, and that Inductor's keys leave out.

op NAMESPACE::NAME          the schemas, fakes and lowerings of an operator outside torch
autograd NAMESPACE::NAME    its backward, and all else of it that is traced
setting NAME                global state that tracing or code generation reads
inputs that overlap         which of them share memory, which counts if the graph writes to one
graph code                  the user's functions, classes and kernels that the graph holds
"""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch

from kerncache._dependencies.fingerprint import PARTS_BY_CLASS
from kerncache._dependencies.python_code import Recorder
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs import operators
from kerncache._tools.torch.graphs.contents import GraphContents, checkpoint_policy
from kerncache._tools.torch.internals import fp32_precision
from kerncache._tools.torch.keys import cpp_environment
from kerncache._tools.triton import facts as triton_facts  # noqa: F401

# Tracing cannot read a larger tensor's values unless the graph takes it as a constant, in which
# case Inductor's key has them.
_MAX_TENSOR_ELEMENTS = 1 << 16
CPP_SETTING = "setting threads, instruction set or compiler of its C++"


def _tensor_parts(tensor: Any) -> list[object]:
    with internals.C._DisableTorchDispatch(), internals.C.DisableTorchFunction():
        layout = [tensor.dtype, tensor.device.type, str(tensor.shape)]
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if is_plain and not tensor.is_meta and tensor.numel() <= _MAX_TENSOR_ELEMENTS:
            return [layout, None if tensor.requires_grad else repr(tensor.tolist())]
        return [layout]


def _operator_parts(op: Any) -> object:
    name = operators.foreign_name(op)
    return [str(op), name and [operators.interface_of(name), operators.formulas_of(name)]]


PARTS_BY_CLASS.update(
    {
        "torch.Tensor": _tensor_parts,
        "torch.nn.modules.module.Module": vars,
        "torch._ops.OpOverload": _operator_parts,
        "torch._ops.OpOverloadPacket": _operator_parts,
        "torch._library.custom_ops.CustomOpDef": lambda definition: definition._opoverload,
    }
)


def overlaps_of(inputs: Iterable[Any]) -> tuple[list[int], ...]:
    """The groups of inputs, by their numbers, that have one storage."""
    groups: dict[int, list[int]] = {}
    with internals.C.DisableTorchFunction():
        for number, each in enumerate(inputs):
            if isinstance(each, torch.Tensor) and internals.C._has_storage(each):
                groups.setdefault(each.untyped_storage()._cdata, []).append(number)
    return tuple(group for group in groups.values() if len(group) > 1)


def _autocast() -> object:
    return [torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in ("cpu", "cuda")]


def _backends() -> object:
    backends: Any = torch.backends
    kernels = ("flash", "mem_efficient", "math", "cudnn")
    return [
        [getattr(backends.cuda, f"{kernel}_sdp_enabled")() for kernel in kernels],
        backends.cuda.fp16_bf16_reduction_math_sdp_allowed(),
        str(internals.C._get_sdp_priority_order()),
        backends.cudnn.enabled,
        backends.mkldnn.enabled,
    ]


def _precision() -> object:
    groups = (("cudnn", "conv"), ("mkldnn", "matmul"), ("mkldnn", "conv"))
    return [torch.get_default_dtype(), [fp32_precision(*group) for group in groups]]


def _cpp_code() -> object:
    return [
        internals.inductor_utils.parallel_num_threads(),
        str(internals.cpu_vec_isa.pick_vec_isa()),
        cpp_environment(),
    ]


def _extensions() -> object:
    """The user's code that runs for graphs of torch's own operators too."""
    configured = [
        internals.inductor_config.optional(name.split()[0]) for name in internals.CUSTOM_PASSES
    ]
    passes = [*internals.post_grad.pass_patterns, *internals.joint_graph.pass_patterns]
    entries = (entry for each in passes for found in each.patterns.values() for entry in found)
    return [
        operators.overrides(),
        [_without_state(each) for each in configured],
        [code for entry in entries for part in vars(entry).values() for code in _users_code(part)],
    ]


def _without_state(extension: Any) -> object:
    """A pass names its settings by `uuid()`, which is in the key. The rest of it is bookkeeping."""
    return type(extension) if hasattr(extension, "uuid") and callable(extension) else extension


def _users_code(value: object) -> Iterable[object]:
    """Also looks into a closure of torch's, such as a pattern's check, which holds its halves."""
    return _users_code_in(value) if hasattr(value, "__code__") else ()


@functools.lru_cache(maxsize=8192)
def _users_code_in(function: Any) -> list[object]:
    held = [function]
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            held.append(cell.cell_contents)
    return [
        each for each in held if hasattr(each, "__code__") and operators.is_users_callable(each)
    ]


_SETTINGS: dict[str, Callable[[], object]] = {
    "autocast": _autocast,
    "attention and convolution backends": _backends,
    "default dtype and precision": _precision,
    "custom passes, lowerings and decompositions": _extensions,
    CPP_SETTING.partition(" ")[2]: _cpp_code,
}


class GraphFacts(Recorder):
    """Without a graph, as for an FX graph behind an AOT entry, it takes an empty one."""

    def __init__(
        self, graph: Any = None, code: Iterable[object] = (), overlaps: object = ()
    ) -> None:
        self._graph = graph
        self._code = list(code)
        self.overlaps = overlaps
        # Whether code of the user's will run that its facts do not lead to.
        self.needs_watching = False
        super().__init__(
            {
                "op": operators.interface_of,
                "autograd": operators.formulas_of,
                "setting": lambda name: _SETTINGS[name](),
                "inputs": lambda _: overlaps,
                "graph": lambda _: [self.contents.users_code, self._code],
            }
        )

    @functools.cached_property
    def contents(self) -> GraphContents:
        return GraphContents(self._graph)

    @property
    def holds_users_code(self) -> bool:
        """If so, only a reader that has the graph can check its facts."""
        return bool(self.contents.users_code or self._code)

    def has_checkpoint_policy(self) -> bool:
        return any(map(checkpoint_policy, self._graph.modules()))

    def outline(self) -> dict[str, str]:
        return {} if self._graph is None else self.contents.outline()

    def begin_tracing(self) -> None:
        """Adds all that is known before AOTAutograd runs."""
        self.add("setting autocast")
        self.add("setting attention and convolution backends")
        self.add("graph code")
        self.add("inputs that overlap")
        self.begin_lowering()
        for name in self.contents.operators:
            self.add(f"autograd {name}")
        self.needs_watching |= bool(self.contents.operators)

    def begin_lowering(self) -> None:
        """The same for Inductor."""
        self.add("setting default dtype and precision")
        self.add("setting custom passes, lowerings and decompositions")
        self.needs_watching = self.has_met_users_code
        for name in self.contents.operators:
            self.add(f"op {name}")

    @property
    def may_depend_on_rank(self) -> bool:
        """The user's code may ask for the rank in ways that no fact shows."""
        portable = internals.compiler_config.optional("compile_on_one_rank")
        return self.has_met_users_code or (self.contents.is_distributed and not portable)
