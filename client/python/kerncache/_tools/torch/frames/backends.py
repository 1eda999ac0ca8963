"""The compiled graphs that a frame calls. It holds only their keys in AOTAutograd's cache."""

import dataclasses
import inspect
import types
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from kerncache._dependencies.instances import UncheckableError
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.proof.compare import MismatchError
from kerncache._tools.torch.graphs import aot
from kerncache._tools.torch.graphs.ddp_buckets import BucketChain
from kerncache._tools.torch.graphs.lookup import Pointer


@dataclasses.dataclass(frozen=True)
class Backend:
    """What Dynamo has got from its backend: one graph, or DDP's chain of buckets."""

    # The numbers of its graphs, among the frame's.
    graphs: tuple[int, ...]
    # For a chain: its `forward`, and each bucket's name there, and whether it has one output.
    source: str = ""
    buckets: tuple[tuple[str, bool], ...] = ()
    # Newer releases of torch run a graph outside the `__torch_function__` modes that it has traced.
    clears_modes: bool = False

    @classmethod
    def of(cls, installed: Any, compiled: Sequence[Function]) -> "Backend":
        inner = getattr(installed, "__wrapped__", None)
        if getattr(inner, "__name__", "") == "_clear_modes_wrapper":
            inner = inspect.getclosurevars(installed.__wrapped__).nonlocals["mode_compiled_fn"]
            return dataclasses.replace(cls.of(inner, compiled), clears_modes=True)
        chain = getattr(installed, "_orig_mod", installed)
        if not isinstance(chain, torch.fx.GraphModule):
            return cls((_number_of(installed, compiled),))
        buckets = dict(chain.named_children())
        return cls(
            tuple(_number_of(each.submod, compiled) for each in buckets.values()),
            chain.code,
            tuple((name, bool(each.unwrap_singleton_tuple)) for name, each in buckets.items()),
        )

    def link(self, loaded: Sequence[Function]) -> Function:
        parts = [loaded[number] for number in self.graphs]
        if self.source:
            calls = {
                name: _first_output(part) if is_single else part
                for (name, is_single), part in zip(self.buckets, parts, strict=True)
            }
            namespace: dict[str, Any] = {"torch": torch}
            exec(self.source, namespace)
            parts = [types.MethodType(namespace["forward"], types.SimpleNamespace(**calls))]
        if self.clears_modes:
            clearing = internals.output_graph.temporarily_clear_torch_function_mode_stack
            parts = [clearing()(parts[0])]
        disable = internals.decorators.disable
        linked: Function = disable(parts[0], reason="do not trace Dynamo-compiled graph")
        return linked


def _number_of(function: Any, compiled: Sequence[Function]) -> int:
    """Only `torch._dynamo.disable` may stand between the two."""
    while True:
        for number, each in enumerate(compiled):
            if each is function:
                return number
        if not getattr(function, "_torchdynamo_disable", False):
            raise UncheckableError("its backend has wrapped the compiled graph")
        function = function.__wrapped__


def _first_output(bucket: Function) -> Function:
    return lambda *args: bucket(*args)[0]


def load(frame: Frame, pointers: Sequence[Pointer], held: Sequence[list[Any]]) -> list[Function]:
    """In the state in which Inductor would have looked them up. Each has its `held` tensors."""
    if not pointers:
        return []
    ddp, inductor = frame.backends
    fake_mode = internals.fake_tensor.FakeTensorMode(shape_env=internals.symbolic_shapes.ShapeEnv())
    with (
        internals.inductor_config.patch(inductor.config),
        internals.autograd_config.patch(unlift_effect_tokens=True),
        internals.guards_base.tracing(internals.guards_base.TracingContext(fake_mode)),
        context.open(BucketChain, BucketChain() if ddp else None),
    ):
        return list(map(internals.convert_frame.preserve_global_state(_load_one), pointers, held))


def _load_one(pointer: Pointer, held: list[Any]) -> Function:
    if not (compiled := aot.load_aot_graph(pointer)):
        raise MismatchError("a graph that it calls is gone, or does not suit")
    if not held:
        return lambda *args: compiled(list(args))
    # Guards see to it that they are alive at each call. A dropped optimizer must free its state.
    references = list(map(weakref.ref, held))
    return lambda *args: compiled([*(each() for each in references), *args])
