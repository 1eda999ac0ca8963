"""`kerncache run --gemms`: runs an unchanged program's products on the daemon's kernels.

    native/        replaces PyTorch's kernels; counts each product, and launches its plan if any
    dispatcher.py  builds and loads that, and hands it plans as structs.py lays them out
    demand.py      decides from the counts which sizes and ranges are worth a tuning job
    supplier.py    a thread that carries counts to the daemon, and plans back

A process that never uses a GPU loads none of them.
"""

import functools
import sys

from kerncache._hooks.imports import when_imported


@functools.cache
def start_with_cuda() -> None:
    when_imported("torch.cuda", lambda: sys.modules["torch.cuda"]._lazy_call(_start))


def _start() -> None:
    from kerncache._report import warn_on_error

    with warn_on_error("running products on tuned kernels"):
        from kerncache.gemm._dispatch import plan_fetcher as supplier

        supplier.start()
