"""Keeps the graph cache on under cache-dit, whose default settings would switch it off."""

import inspect
from typing import Any

from kerncache._plugins.hook import Function, Hook

hook = Hook("graphs under cache-dit")
HOOKS = (hook,)


@hook.wraps("cache_dit.compile.utils", "set_compile_configs")
def _set_compile_configs(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    from torch._inductor import config

    before = config.fx_graph_remote_cache
    result = original(*args, **kwargs)
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    if "fx_graph_remote_cache" not in given and not config.force_disable_caches:
        config.fx_graph_remote_cache = before
    return result
