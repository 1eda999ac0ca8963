"""A frame that Dynamo is about to trace, and the settings under which it would."""

import contextlib
import dataclasses
import functools
import logging
import re
from types import CodeType, MethodType
from typing import Any, cast

import torch

from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.instances import UncheckableError
from kerncache._tools.torch import internals, spans
from kerncache._tools.torch.collectives import option_with_collectives
from kerncache._tools.torch.frames import lines
from kerncache._tools.torch.state.settings import values_of

_SETTINGS = {
    "dynamo": internals.dynamo_config,
    "autograd": internals.autograd_config,
    "compiler": internals.compiler_config,
}


@dataclasses.dataclass
class Frame:
    # Those of Dynamo's `_compile`, by name.
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        self.code: CodeType = self.arguments["code"]
        self.globals: dict[str, Any] = self.arguments["globals"]
        self.locals: dict[str, Any] = self.arguments["locals"]
        self.names_before = set(self.globals)
        # Dynamo names the code that follows a graph break after its line.
        name = re.sub(r"_at_\d+", "", self.code.co_name)
        self.name = f"{self.globals.get('__name__')}.{name}"
        if spans.is_wrapper(self.code):
            self.name = spans.name_and_place(self.code, self.locals)[0]

    @functools.cached_property
    def backends(self) -> tuple[Any, Any]:
        """DDP's optimizer or None, and the backend behind it."""
        backend = internals.innermost_backend(self.arguments["compiler_fn"])
        ddp: Any = getattr(backend, "__self__", None)
        if type(ddp) is internals.ddp_backend.DDPOptimizer:
            return ddp, internals.innermost_backend(ddp.backend_compile_fn)
        return None, backend

    @property
    def cache_entries(self) -> Any:
        """Dynamo's earlier results for this code, as its guards take them."""
        return self.arguments.get("cache_entries", self.arguments["cache_entry"])

    @functools.cached_property
    def profile(self) -> dict[str, Any]:
        """The sizes that this code has met, which decide what Dynamo makes dynamic."""
        make = internals.pgo.CodeId.make
        closure = [self.arguments["closure"]] if make.__code__.co_argcount > 1 else []
        state = internals.pgo.get_code_state()[make(self.code, *closure)]
        return cast(dict[str, Any], state.automatic_dynamic)

    @property
    def modes(self) -> list[Any]:
        """The stack of `__torch_function__` modes, such as that for a default device."""
        return list(torch.overrides._get_current_function_mode_stack())  # type: ignore[no-untyped-call]

    @property
    def trains(self) -> bool:
        """A guess at whether its graph will have a backward."""

        def requires_grad(value: object) -> bool:
            if isinstance(value, torch.nn.Module):
                with contextlib.suppress(AttributeError):  # It never called `Module.__init__`.
                    return any(each.requires_grad for each in value.parameters())
            return isinstance(value, torch.Tensor) and value.requires_grad

        return torch.is_grad_enabled() and any(map(requires_grad, self._inputs()))

    def require_support(self) -> None:
        """Raises UncheckableError if something takes part in tracing that a hit would skip."""

        def setting(name: str) -> object:
            default = getattr(internals.inductor_config, name, None)
            return getattr(self.backends[1], "config", {}).get(name, default)

        hooks = self.arguments["hooks"]
        obstacles = {
            "a backend other than Inductor": (
                type(self.backends[1]) is not torch._TorchCompileInductorWrapper
            ),
            "export or precompile": self.arguments["export"] or self.arguments.get("package"),
            "a hook on guards": hooks.guard_export_fn or hooks.guard_filter_fn,
            "a pass before AOTAutograd": setting("pre_grad_custom_pass"),
            "a policy for CUDA graphs": setting("cudagraph_policy"),  # It is shown the inputs.
            "a hook on bytecode": internals.convert_frame._bytecode_hooks,
            "compiled autograd": internals.compiled_autograd.in_compiled_autograd_region,
            "a functorch transform": internals.C._functorch.peek_interpreter_stack(),
            "a hook on saved tensors": internals.autograd_utils.top_saved_tensors_hooks(),
            "a collective while compiling": internals.dynamo_distributed.get_compile_pg()
            or option_with_collectives(),
            "torch's logging switched on": _is_logging(),
            "one of Dynamo's debugging options": internals.dynamo_config.verify_correctness
            or internals.dynamo_config.repro_after,
        }
        for obstacle, is_there in obstacles.items():
            if is_there:
                raise UncheckableError(f"it is compiled with {obstacle}")

    def key_details(self) -> dict[str, str]:
        ddp, inductor = self.backends
        with internals.inductor_config.patch(inductor.config):
            # All that Inductor's key has besides a graph.
            try:
                inductor_key, _ = internals.codecache.compiled_fx_graph_hash(None, [], {}, [])
            except (AssertionError, internals.codecache.BypassFxGraphCache) as error:
                raise UncheckableError("one of Inductor's settings cannot be cached") from error
        forbids_breaks = internals.dynamo_utils.optional("_get_error_on_graph_break")
        parts = {
            "code": [self.code, None if lines.CAN_MOVE else self.code.co_linetable],
            # Many models enter through one wrapper's code.
            "inputs": [type(each).__qualname__ for each in self._inputs()],
            "tensors": self._tensors(),
            "sizes_seen": sorted(f"{name} {entry}" for name, entry in self.profile.items()),
            "inductor_settings": inductor_key,
            **{f"{name}_settings": values_of(module()) for name, module in _SETTINGS.items()},
            "fullgraph": [self.arguments["one_graph"], forbids_breaks and forbids_breaks()],
            "ddp": ddp and [ddp.bucket_bytes_cap, ddp.first_bucket_cap],
            "torch_state": [internals.global_state(), _state_to_restore()],
            "torch_modes": [[type(each), getattr(each, "device", None)] for each in self.modes],
            "global_hooks": [len(each) for each in _global_hooks()],
        }
        return {name: Fingerprinter().digest(part)[:10] for name, part in parts.items()}

    def _tensors(self) -> list[object]:
        """Guards check this too. In the key, it keeps workers that differ from sharing a lease."""
        may_be_dynamic = (
            self.profile
            or not internals.dynamo_config.assume_static_by_default
            or torch.compiler.config.dynamic_sources
            or torch.compiler.config.unbacked_sources
        )
        cuda: Any = torch.cuda
        found: list[object] = [cuda.current_device() if cuda.is_initialized() else 0]
        with internals.C.DisableTorchFunction():
            for each in self._inputs():
                if type(each) in (torch.Tensor, torch.nn.Parameter):
                    found.append(_outline(each, with_shape=not may_be_dynamic))
        return found

    def _inputs(self) -> list[object]:
        """The locals, and what `*args` and `**kwargs` hold."""
        found: list[object] = []
        for value in self.locals.values():
            found.append(value.__self__ if type(value) is MethodType else value)
            if type(value) in (tuple, dict) and len(value) <= 16:
                found += value.values() if type(value) is dict else value
        return found


def _is_logging() -> bool:
    """Whether TORCH_LOGS, TORCH_TRACE or the like wait for what tracing has to say."""
    handlers = (
        x for x in internals.logging.trace_log.handlers if type(x) is not logging.NullHandler
    )
    return bool(
        internals.logging.log_state.artifact_names
        or logging.getLogger("torch._dynamo").isEnabledFor(logging.INFO)
        or any(getattr(each, "root_dir", True) for each in handlers)
    )


def _outline(tensor: Any, with_shape: bool) -> str:
    is_marked = any(name.startswith("_dynamo") and "static" not in name for name in vars(tensor))
    shape = list(tensor.shape) if with_shape and not (is_marked or tensor.is_nested) else None
    return f"{tensor.device} {tensor.dtype} {shape}"


def _state_to_restore() -> list[object]:
    """A traced context manager ends by setting these back to what they were, with no guard."""
    return [
        internals.C._autograd._saved_tensors_hooks_get_disabled_error_message(),
        internals.C._functorch.get_inplace_requires_grad_allowed(),
        internals.C._is_fwd_grad_enabled(),
        torch.is_inference_mode_enabled(),
    ]


def _global_hooks() -> list[Any]:
    found = vars(internals.nn_module()).items()
    return [each for name, each in found if name.startswith("_global_") and isinstance(each, dict)]
