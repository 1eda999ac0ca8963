"""Lets Inductor weigh the daemon's kernels against its own."""

import torch
from torch import Tensor

from kerncache._tools.torch import internals
from kerncache.torch._matmul import find_route


def kerncache_mm(a: Tensor, b: Tensor, out: Tensor) -> None:
    """What Inductor times, and what its generated code calls."""
    is_dense = out.is_contiguous() and out.data_ptr() % 16 == 0
    route = find_route(a, b, None, "none") if is_dense else None
    choice = route and route.choose()
    if not (route and choice and route.run(choice, (a.data_ptr(), b.data_ptr(), 0), out)):
        torch.mm(a, b, out=out)


def offer_to_inductor() -> None:
    """Makes the daemon's kernel one of the choices that Inductor times for each `aten.mm`."""
    if not internals.EXTERNAL_MATMUL.fits():
        return
    if kerncache_mm not in (choices := internals.inductor_config.external_matmul):
        choices.append(kerncache_mm)
    # A graph from a cache calls it by name, and nothing else would register that.
    internals.mm_kernel.lazy_register_extern_choice(kerncache_mm)
