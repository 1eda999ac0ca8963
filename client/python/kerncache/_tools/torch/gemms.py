"""Starts `--gemms` with CUDA, so that a process that never uses a GPU loads none of it."""

from kerncache._errors import Error
from kerncache._report import warn_on_error, warn_once
from kerncache._tools.torch import internals


@warn_on_error("running GEMMs on tuned kernels")
def _start() -> None:
    from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher

    try:
        if internals.DISPATCHER.fits():
            PlanFetcher()  # Its thread keeps it alive.
    except Error as error:
        warn_once("gemms", f"--gemms is off: {error}")


internals.cuda._lazy_call(_start)
