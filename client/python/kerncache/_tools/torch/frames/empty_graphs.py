"""Has Inductor compile graphs that only pass their inputs on, such as the backward of `x - 1`.

It would return such a graph as it is, with no key, and then nothing that calls it could be stored.
"""

from typing import Any

from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.kinds import FX
from kerncache._tools.torch.graphs.remote import FxCompile


@internals.EMPTY_GRAPHS.wraps("count_calls")
def _count_calls(original: Function, g: Any) -> Any:
    is_wanted = context.get(FxCompile) and FX.enabled()
    # A CUDA graph with no kernel would cost a warning, and time at each call.
    return original(g) or int(bool(is_wanted and not internals.inductor_config.triton.cudagraphs))
