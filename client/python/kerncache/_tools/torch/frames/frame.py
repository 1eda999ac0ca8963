"""A frame that Dynamo is about to trace, and the settings under which it would."""

import dataclasses
import functools
import sys
from types import CodeType, MethodType
from typing import Any

from kerncache._dependencies.fingerprint import Fingerprinter, UncheckableError
from kerncache._tools.torch.collectives import option_with_collectives

# These differ from job to job, and say only where output goes.
_PLACES = ("_dir", "_dir_root", "_file_name", "job_id")
_SETTINGS = {
    "dynamo": "torch._dynamo.config",
    "autograd": "torch._functorch.config",
    "compiler": "torch.compiler.config",
    "shapes": "torch.fx.experimental._config",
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
        self.name = f"{self.globals.get('__name__')}.{self.code.co_name}"

    @functools.cached_property
    def backends(self) -> tuple[Any, Any]:
        """DDP's optimizer or None, and the backend behind it."""
        from torch._dynamo.backends.distributed import DDPOptimizer
        from torch._dynamo.eval_frame import innermost_backend

        backend = innermost_backend(self.arguments["compiler_fn"])
        ddp: Any = getattr(backend, "__self__", None)
        if type(ddp) is DDPOptimizer:
            return ddp, innermost_backend(ddp.backend_compile_fn)
        return None, backend

    @property
    def cache_entries(self) -> Any:
        """Dynamo's earlier results for this code, as its guards take them."""
        return self.arguments.get("cache_entries", self.arguments["cache_entry"])

    @functools.cached_property
    def profile(self) -> dict[str, Any]:
        """The sizes that this code has met, which decide what Dynamo makes dynamic."""
        from torch._dynamo.pgo import CodeId, get_code_state

        make: Any = CodeId.make
        closure = [self.arguments["closure"]] if make.__code__.co_argcount > 1 else []
        entries: dict[str, Any] = get_code_state()[make(self.code, *closure)].automatic_dynamic
        return entries

    @property
    def modes(self) -> list[Any]:
        """The stack of `__torch_function__` modes, such as that for a default device."""
        import torch

        return list(torch.overrides._get_current_function_mode_stack())  # type: ignore[no-untyped-call]

    @property
    def trains(self) -> bool:
        """A guess at whether its graph will have a backward."""
        import torch

        def requires_grad(value: object) -> bool:
            if isinstance(value, torch.nn.Module):
                return any(each.requires_grad for each in value.parameters())
            return isinstance(value, torch.Tensor) and value.requires_grad

        return torch.is_grad_enabled() and any(map(requires_grad, self._inputs()))

    def require_support(self) -> None:
        """Raises UncheckableError if something takes part in tracing that a hit would pass by."""
        import torch
        from torch._dynamo import compiled_autograd, config, convert_frame, distributed
        from torch._functorch._aot_autograd.utils import top_saved_tensors_hooks

        def setting(name: str) -> object:
            default = getattr(torch._inductor.config, name, None)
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
            "a hook on bytecode": convert_frame._bytecode_hooks,
            "compiled autograd": compiled_autograd.in_compiled_autograd_region,
            "a functorch transform": torch._C._functorch.peek_interpreter_stack(),
            "a hook on saved tensors": top_saved_tensors_hooks(),
            "a collective while compiling": distributed.get_compile_pg()
            or option_with_collectives(),
            "one of Dynamo's debugging options": config.verify_correctness or config.repro_after,
        }
        for obstacle, is_there in obstacles.items():
            if is_there:
                raise UncheckableError(f"it is compiled with {obstacle}")

    def key_details(self) -> dict[str, str]:
        from torch._dynamo.convert_frame import GlobalStateGuard
        from torch._dynamo.utils import _get_error_on_graph_break
        from torch._inductor import config
        from torch._inductor.codecache import compiled_fx_graph_hash
        from torch.nn.modules import module

        ddp, inductor = self.backends
        with config.patch(inductor.config):
            # All that Inductor's key has besides a graph.
            inductor_key, _ = compiled_fx_graph_hash(None, [], {}, [])
        parts = {
            "code": [self.code, self.code.co_linetable],
            # Many models enter through one wrapper's code.
            "inputs": [type(each).__qualname__ for each in self._inputs()],
            "tensors": self._tensors(),
            "sizes_seen": sorted(f"{name} {entry}" for name, entry in self.profile.items()),
            "inductor_settings": inductor_key,
            **{f"{name}_settings": _values_of(sys.modules[m]) for name, m in _SETTINGS.items()},
            "fullgraph": [self.arguments["one_graph"], _get_error_on_graph_break()],
            "ddp": ddp and [ddp.bucket_bytes_cap, ddp.first_bucket_cap],
            "torch_state": GlobalStateGuard().__getstate__(),
            "torch_modes": [[type(each), getattr(each, "device", None)] for each in self.modes],
            "global_hooks": [len(v) for k, v in vars(module).items() if _is_hooks(k, v)],
        }
        return {name: Fingerprinter().digest(part)[:10] for name, part in parts.items()}

    def _tensors(self) -> list[object]:
        """Guards check all of this. In the key, it keeps workers that cannot use each other's
        frames, as on different GPUs, from waiting for each other's compiles.
        """
        import torch
        from torch._dynamo import config

        may_be_dynamic = (
            self.profile
            or not config.assume_static_by_default
            or torch.compiler.config.dynamic_sources
            or torch.compiler.config.unbacked_sources
        )
        cuda: Any = torch.cuda
        found: list[object] = [cuda.current_device() if cuda.is_initialized() else 0]
        with torch._C.DisableTorchFunction():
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


def _outline(tensor: Any, with_shape: bool) -> str:
    is_marked = any(name.startswith("_dynamo") and "static" not in name for name in vars(tensor))
    shape = list(tensor.shape) if with_shape and not (is_marked or tensor.is_nested) else None
    return f"{tensor.device} {tensor.dtype} {shape}"


def _is_hooks(name: str, value: object) -> bool:
    return name.startswith("_global_") and isinstance(value, dict)


def _values_of(settings: Any) -> list[object]:
    return [
        (name, getattr(settings, name))
        for name, entry in settings._config.items()
        if not (name.endswith(_PLACES) or getattr(entry, "deprecated", False))
    ]
