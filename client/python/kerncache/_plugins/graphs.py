"""Backs Inductor's remote caches: FX graphs, AOTAutograd, PGO, and its own autotune caches."""

import base64
import contextlib
import hashlib
import json
import pickle
from collections.abc import Iterator
from typing import Any

from kerncache import _environment
from kerncache._plugins.graph_keys import graph_environment, key_details, tuning_environment
from kerncache._plugins.hook import Function, Hook
from kerncache._report import forgiving, warn_once
from kerncache._session import Item, LeaseScope, session

hook = Hook("graphs")
HOOKS = (hook,)

_CODECACHE = "torch._inductor.codecache"
_MAX_VARIANTS = 8
_compiling = LeaseScope()


class _GraphCache:
    """Graphs that share a key and differ in their guards are the files of one entry."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._accounted_at_lookup: dict[str, float] = {}
        self.debug_lines: list[str] = []
        self.leases: contextlib.ExitStack | None = None

    def variants(self, key: str) -> Iterator[tuple[Any, bytes]]:
        """Yields each graph with its pickle, until the caller finds one whose guards hold."""
        self._accounted_at_lookup[key] = session.seconds_accounted
        if item := self._item(key):
            for value in session.candidates(item, self.leases):
                for content in value.files.values():
                    graph = None
                    with forgiving(f"loading a {self._kind} entry"):
                        graph = pickle.loads(content)
                    if graph is not None:
                        yield graph, content

    def put(self, key: str, value: dict[str, Any]) -> None:
        if item := self._item(key):
            with forgiving(f"saving a {self._kind} entry"):
                content = base64.b64decode(value["data"])
                guards = pickle.loads(content).guards_expr or ""
                variant = hashlib.sha256(guards.encode()).hexdigest()[:16]
                # Inductor's figure includes parts that are entries with costs of their own.
                now = session.seconds_accounted
                parts = now - self._accounted_at_lookup.pop(key, now)
                cost = max(0.0, value["time_taken_ms"] / 1000 - parts)
                session.put(item, {variant: content}, cost, _MAX_VARIANTS)

    def _item(self, key: str) -> Item | None:
        return session.describe(
            lambda: Item(
                self._kind,
                key,
                graph_environment(),
                _environment.rank(),
                key_details(self.debug_lines),
            )
        )


class _JsonCache:
    """One of the caches whose values are small and have no variants."""

    def __init__(self, cache_id: str, is_pgo: bool) -> None:
        self._cache_id = cache_id
        self._is_pgo = is_pgo

    def get(self, key: str) -> Any:
        if item := session.describe(lambda: self._item(key)):
            for value in session.candidates(item, None):
                with forgiving(f"loading a {item.kind} entry"):
                    return json.loads(value.files[""])
        return None

    def put(self, key: str, value: Any) -> None:
        if item := session.describe(lambda: self._item(key)):
            with forgiving(f"saving a {item.kind} entry"):
                session.put(item, {"": json.dumps(value).encode()}, cost=0.0)

    def _item(self, key: str) -> Item:
        if self._is_pgo:
            return Item("pgo", key, graph_environment(), _environment.rank())
        return Item("autotune", f"inductor/{self._cache_id}/{key}", tuning_environment())


@hook.wraps("torch._inductor.remote_cache", "create_cache")
def _create_cache(
    original: Function,
    key: str,
    is_fbcode: bool = False,
    fb_cache_cls: str | None = None,
    oss_cache_cls: str | None = None,
    **kwargs: Any,
) -> Any:
    match oss_cache_cls:
        case "RemoteFxGraphCache":
            return _GraphCache("fx_graph")
        case "RemoteAOTAutogradCache":
            return _GraphCache("aot_autograd")
        case "RemoteDynamoPGOCache":
            return _JsonCache(key, is_pgo=True)
        case "RemoteAutotuneCache" | "RemoteBundledAutotuneCache":
            return _JsonCache(key, is_pgo=False)
    return original(key, is_fbcode, fb_cache_cls, oss_cache_cls, **kwargs)


# These caches are on unless the job has switched them off. Changing the settings themselves would
# not do: newer releases of torch keep them per thread.


@hook.wraps("torch._inductor.utils", "should_use_remote_fx_graph_cache")
def _use_for_fx(original: Function) -> bool:
    from torch._inductor import config

    return _is_on(config.fx_graph_remote_cache)


@hook.wraps("torch._functorch._aot_autograd.autograd_cache", "should_use_remote_autograd_cache")
def _use_for_aot(original: Function) -> bool:
    from torch._functorch import config

    return _is_on(config.enable_remote_autograd_cache)


@hook.wraps("torch._dynamo.pgo", "should_use_remote_dynamo_pgo_cache")
def _use_for_pgo(original: Function) -> bool:
    from torch._dynamo import config

    return _is_on(config.automatic_dynamic_remote_pgo)


def _is_on(setting: bool | None) -> bool:
    from torch._inductor import config

    return (setting is None or bool(setting)) and not config.force_disable_caches


@hook.wraps("torch._inductor.compile_fx", "_compile_fx_inner")
def _compile_graph(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _compiling.open():
        return original(*args, **kwargs)


@hook.wraps(_CODECACHE, "FxGraphCache.load_with_key")
def _load_graph(
    original: Function,
    key: str,
    debug_lines: list[str],
    example_inputs: Any,
    local: bool,
    remote_cache: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if isinstance(remote_cache, _GraphCache):
        remote_cache.debug_lines = debug_lines
        # AOTAutograd passes its own test of guards, and does not compile the graph if it misses.
        if kwargs.get("evaluate_guards") is None:
            remote_cache.leases = _compiling.leases
    return original(key, debug_lines, example_inputs, local, remote_cache, *args, **kwargs)


@hook.wraps(_CODECACHE, "GuardedCache.iterate_over_candidates")
def _candidates(original: Function, cls: Any, local: bool, remote_cache: Any, key: str) -> Any:
    if not isinstance(remote_cache, _GraphCache):
        yield from original(cls, local, remote_cache, key)
        return
    yield from original(cls, local, None, key)
    # From torch 2.11 on, a third item says whether the graph was found locally.
    origin = (False,) if hasattr(cls, "_record_result") else ()
    for graph, content in remote_cache.variants(key):
        yield graph, content, *origin


@hook.wraps(_CODECACHE, "FxGraphCache._check_can_cache")
def _check_can_cache(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A rank that hit, even locally, would skip a collective that the others wait in."""
    from torch._inductor.codecache import BypassFxGraphCache

    if _environment.world_size() > 1 and (option := _option_with_collectives()):
        reason = f"{option} runs collectives while compiling"
        warn_once("collectives", f"not caching graphs, because {reason}")
        raise BypassFxGraphCache(reason)
    return original(*args, **kwargs)


def _option_with_collectives() -> str | None:
    from torch._functorch import config as functorch
    from torch._inductor import config, config_comms

    options = (
        (functorch, "_sync_decision_cross_ranks"),
        (config, "distributed_max_autotune_gemm"),
        (config.aten_distributed_optimizations, "enable_overlap_scheduling"),
        (config.aten_distributed_optimizations, "spmd_check"),
        (config_comms, "runtime_estimations_align_across_all_distributed_ranks"),
    )
    return next((name for group, name in options if getattr(group, name, False)), None)
