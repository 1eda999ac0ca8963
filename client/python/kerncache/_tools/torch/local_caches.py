"""Follows the job when it empties Inductor's local caches, and goes past them in a refresh.

The modules for graphs, C++ objects and Triton's files do the latter for themselves.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import refresh
from kerncache._tools.torch import switches
from kerncache._tools.torch.graphs.kinds import AOT, FX

emptying = Hook("around emptied caches")
refreshing = Hook("past local caches")
HOOKS = (emptying, refreshing)

_CODECACHE = "torch._inductor.codecache"


@emptying.wraps("torch._inductor.utils", "fresh_cache")
def _fresh_cache(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    return _without_daemon(original, args, kwargs)


@contextlib.contextmanager
def _without_daemon(fresh_cache: Function, args: Any, kwargs: Any) -> Iterator[Any]:
    switches.state.open_fresh_caches += 1
    try:
        with fresh_cache(*args, **kwargs) as result:
            yield result
    finally:
        switches.state.open_fresh_caches -= 1


@emptying.wraps(_CODECACHE, "FxGraphCache.clear")
def _clear_fx_graphs(original: Function) -> Any:
    refresh.empty(FX)
    return original()


@emptying.wraps("torch._functorch._aot_autograd.autograd_cache", "AOTAutogradCache.clear")
def _clear_aot_graphs(original: Function) -> Any:
    refresh.empty(AOT)
    return original()


@refreshing.wraps(_CODECACHE, "CacheBase.get_local_cache")
def _read_gemm_timings(original: Function, self: Any) -> Any:
    outdated = refresh.since() and refresh.is_outdated(self.get_local_cache_path())
    return {} if outdated else original(self)


@refreshing.wraps("torch._inductor.runtime.autotune_cache", "AutotuneCache._read")
def _read_best_config(original: Function, self: Any) -> Any:
    if self.local_cache:
        refresh.discard_if_outdated(self.local_cache[1])
    return original(self)


@refreshing.wraps("torch._dynamo.pgo", "code_state_path")
def _locate_profile(original: Function, cache_key: str) -> Any:
    if path := original(cache_key):
        refresh.discard_if_outdated(path)
    return path
