"""Reads the job's own switches: what turns off a cache of PyTorch's or Triton's turns off ours.

A switch for a local cache also governs the remote one, unless that has been set too.
"""

import dataclasses
import os
import sys
from typing import Any


@dataclasses.dataclass
class State:
    """Not per thread, unlike the settings of newer releases of torch."""

    # Whether the graph that is being compiled must neither read nor write the cache.
    private: bool = False
    open_fresh_caches: int = 0
    framework_disabled_local_timings: bool = False


state = State()


def anything() -> bool:
    # This is also asked in programs that do not use torch.
    settings = sys.modules.get("torch.compiler.config")
    if not hasattr(settings, "force_disable_caches"):  # Torch 2.8 has only Inductor's.
        settings = sys.modules.get("torch._inductor.config")
    disabled = getattr(settings, "force_disable_caches", False)
    return not (disabled or state.private or state.open_fresh_caches)


def fx_graphs() -> bool:
    from torch._inductor import config

    # A hit would leave none of the files that these ask for.
    debugging = config.trace.enabled or config.save_args
    return (
        _is_on(config.fx_graph_cache, config.fx_graph_remote_cache)
        and not debugging
        and triton_kernels()  # A graph holds its kernels.
        and not _has_own_backend("RemoteFxGraphCache")
    )


def aot_graphs() -> bool:
    from torch._functorch import config

    return (
        _is_on(config.enable_autograd_cache, config.enable_remote_autograd_cache)
        and fx_graphs()  # An entry only points to FX graphs.
        and not _has_own_backend("RemoteAOTAutogradCache")
    )


def profiles() -> bool:
    from torch._dynamo import config

    on = _is_on(config.automatic_dynamic_local_pgo, config.automatic_dynamic_remote_pgo)
    return on and not _has_own_backend("RemoteDynamoPGOCache")


def inductor_timings() -> bool:
    from torch._inductor import config

    return _timings_are_on(config.autotune_local_cache, config.autotune_remote_cache)


def timings_of(kernel: Any) -> bool:
    """A kernel is tuned when it first runs, under the settings that it was compiled with."""
    settings = kernel.inductor_meta
    return not settings.get("force_disable_caches") and _timings_are_on(
        settings.get("autotune_local_cache", True), settings.get("autotune_remote_cache")
    )


def inductor_autotune_caches() -> bool:
    """Inductor asks for these only if the job has switched them on."""
    return anything() and not _has_own_backend("RemoteAutotuneCache")


def triton_kernels() -> bool:
    knobs = sys.modules.get("triton.knobs")
    if not knobs:
        return anything()
    compilation = knobs.compilation
    # Each of these changes a kernel but not its key, or asks for output that only a compile gives.
    return anything() and not (
        compilation.always_compile
        or compilation.override
        or compilation.dump_ir
        or compilation.use_ir_loc
        or knobs.runtime.interpret
        or getattr(knobs.runtime, "add_stages_inspection_hook", None)
        or knobs.nvidia.dump_nvptx
        or getattr(knobs.nvidia, "dump_ptxas_log", False)
        or any(os.environ.get(name, "0") != "0" for name in _TRITON_DUMPS)
    )


_TRITON_DUMPS = ("MLIR_ENABLE_DUMP", "LLVM_IR_ENABLE_DUMP")


def triton_timings() -> bool:
    from triton import knobs

    # It is off by default, which is not the job's choice.
    chosen = "TRITON_CACHE_AUTOTUNING" in os.environ or "cache" in vars(knobs.autotuning)
    return anything() and not knobs.runtime.interpret and (knobs.autotuning.cache or not chosen)


def _timings_are_on(local: bool, remote: bool | None) -> bool:
    return _is_on(local or state.framework_disabled_local_timings, remote)


def _is_on(local: bool, remote: bool | None) -> bool:
    return anything() and bool(local if remote is None else remote)


def _has_own_backend(cache_class: str) -> bool:
    from torch._inductor import remote_cache

    return getattr(remote_cache, cache_class).backend_override_cls is not None
