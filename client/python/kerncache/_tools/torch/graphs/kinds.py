"""The two caches of compiled graphs."""

from typing import Any

from kerncache import _environment
from kerncache._session import Kind
from kerncache._tools.torch import switches
from kerncache._tools.torch.collectives import may_lease

_RULES: dict[str, Any] = {"may_lease": may_lease, "slow": True, "max_variants": 8}

FX = Kind("fx_graph", switches.fx_graphs, _environment.rank, fetched_again=True, **_RULES)
AOT = Kind("aot_autograd", switches.aot_graphs, _environment.rank, **_RULES)
