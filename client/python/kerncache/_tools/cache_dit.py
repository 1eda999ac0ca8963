"""Keeps the caches on under cache-dit, whose default settings are not the user's switches."""

import inspect
from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import context
from kerncache._tools.torch import internals

hook = Hook("graphs under cache-dit", {"cache_dit.compile.utils": ["set_compile_configs"]})


@hook.wraps("set_compile_configs")
def _set_compile_configs(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    config = internals.inductor_config()
    graphs_before, timings_before = config.fx_graph_remote_cache, config.autotune_local_cache
    result = original(*args, **kwargs)
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if "fx_graph_remote_cache" not in given and not config.force_disable_caches:
        config.fx_graph_remote_cache = graphs_before
    # Its directory stays out of use, as cache-dit wants: workers have corrupted it for each other.
    if "autotune_local_cache" in given:
        context.framework_disabled_local_timings = False
    elif timings_before and not config.autotune_local_cache:
        context.framework_disabled_local_timings = True
    return result
