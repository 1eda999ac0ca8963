"""The two caches of compiled graphs."""

import dataclasses

from kerncache import _environment
from kerncache._session import Kind
from kerncache._tools.torch import collectives, internals, switches
from kerncache._tools.torch.graphs import comparable
from kerncache._tools.triton import switches as triton_switches


def _fx_is_on() -> bool:
    # A graph holds its kernels, so Triton's switches count too.
    return switches.fx_graphs() and triton_switches.kernels() and not collectives.left_to_torch()


def _aot_is_on() -> bool:
    return switches.aot_graphs() and _fx_is_on()  # An entry only points to FX graphs.


FX = Kind(
    "fx_graph",
    [internals.FX_GRAPHS],
    _fx_is_on,
    _environment.rank,
    may_lease=collectives.may_lease,
    slow=True,
    max_variants=8,
    fetched_again=True,
    rules="4",
    comparable=comparable.of_graph,
    # Dynamo then traces again, and may come back with the same graph.
    is_harmless=lambda error: isinstance(error, internals.exc.RestartAnalysis),
)
AOT = dataclasses.replace(
    FX, name="aot_autograd", needs=[internals.AOT_GRAPHS], switch=_aot_is_on, fetched_again=False
)
