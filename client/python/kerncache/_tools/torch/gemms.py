"""Starts `--gemms` with CUDA, so that a process that never uses a GPU loads none of it."""

from kerncache._report import warn_on_error
from kerncache._tools.torch import internals


def _start() -> None:
    with warn_on_error("running GEMMs on tuned kernels"):
        if internals.DISPATCHER.fits():
            from kerncache.gemm._dispatch import plan_fetcher

            plan_fetcher.start()


internals.cuda._lazy_call(_start)
