"""Keeps the cache from coming between ranks that must meet in a collective."""

import threading

from kerncache import _environment
from kerncache._report import warn_on_error, warn_once
from kerncache._tools.torch import internals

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


def left_to_torch() -> bool:
    """With this option, ranks agree on each hit of torch's own cache, in a collective."""
    option = "_sync_cache_decision_cross_ranks"
    if is_set := bool(internals.autograd_config.optional(option)) and _environment.world_size() > 1:
        warn_once(option, f"leaving graphs to torch's local cache, because {option} is set")
    return is_set


def option_with_collectives() -> str | None:
    """Names a setting under which compiling a graph runs a collective."""
    config, overlap = internals.inductor_config, "aten_distributed_optimizations"
    options = (
        (internals.autograd_config, "_broadcast_rank0_decision"),
        (internals.autograd_config, "_sync_decision_cross_ranks"),
        (internals.autograd_config, "_sync_cache_decision_cross_ranks"),
        (config, "distributed_max_autotune_gemm"),
        (config, f"{overlap}.enable_overlap_scheduling"),
        (internals.comms_config, "runtime_estimations_align_across_all_distributed_ranks"),
        # This one acts only with overlap scheduling or reordering. Torch 2.12 sets it by default.
        *[(config, f"{overlap}.spmd_check")] * bool(config.reorder_for_compute_comm_overlap),
    )
    chosen = (path for settings, path in options if settings.optional(path))
    return next((path.rpartition(".")[2] for path in chosen), None)
