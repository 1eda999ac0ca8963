"""Keeps the cache from coming between ranks that must meet in a collective."""

import importlib
import threading
from typing import Any

from kerncache import _environment
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error, warn_once

hook = Hook("graphs beside collectives")
HOOKS = (hook,)

_SECONDS_FOR_GPU = 5.0


def may_lease() -> bool:
    """Whether the GPU has finished its work so far.

    Compiling and timing wait for the GPU, which may wait in a collective for a rank that would be
    waiting for this lease.
    """
    cuda = _environment.active_cuda()
    if not cuda or _environment.world_size() == 1:
        return True
    if cuda.is_current_stream_capturing():
        return False
    device, finished = cuda.current_device(), threading.Event()

    def synchronize() -> None:
        with warn_on_error("waiting for the GPU"):
            cuda.synchronize(device)
        finished.set()

    # The job itself might not have waited here, so this wait must have an end.
    threading.Thread(target=synchronize, name="kerncache-gpu", daemon=True).start()
    return finished.wait(_SECONDS_FOR_GPU)


@hook.wraps("torch._inductor.codecache", "FxGraphCache._check_can_cache", may_raise=True)
def _check_can_cache(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A rank that hit, even locally, would skip a collective that the others wait in."""
    from torch._inductor.codecache import BypassFxGraphCache

    option = None
    with warn_on_error("looking for options that run collectives"):
        option = _environment.world_size() > 1 and option_with_collectives()
    if option:
        reason = f"{option} runs collectives while compiling"
        warn_once("collectives", f"not caching graphs, because {reason}")
        raise BypassFxGraphCache(reason)
    return original(*args, **kwargs)


def option_with_collectives() -> str | None:
    from torch._functorch import config as functorch
    from torch._inductor import config

    from kerncache._tools.torch.internals import (
        torch_is_before,  # Triton alone must not load torch.
    )

    # Torch 2.8 has neither group, and 2.9 only the second.
    overlap = getattr(config, "aten_distributed_optimizations", None)
    comms = (
        None if torch_is_before(2, 9) else importlib.import_module("torch._inductor.config_comms")
    )
    options = (
        (functorch, "_sync_decision_cross_ranks"),
        (functorch, "_sync_cache_decision_cross_ranks"),
        (config, "distributed_max_autotune_gemm"),
        (overlap, "enable_overlap_scheduling"),
        (overlap, "spmd_check"),
        (comms, "runtime_estimations_align_across_all_distributed_ranks"),
    )
    return next((name for group, name in options if getattr(group, name, False)), None)
