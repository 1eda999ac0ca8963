"""Puts a `GraphLookup` where torch expects a remote cache, for both kinds of graph."""

import base64
import contextlib
import dataclasses
from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Kind, context, refresh
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.facts import GraphFacts
from kerncache._tools.torch.graphs.kinds import FX
from kerncache._tools.torch.graphs.lookup import GraphLookup, fx_pointers

FX_GRAPH_MISSING = "an FX graph that it points to is gone, or does not suit"


@dataclasses.dataclass
class GraphCompile:
    """A call that looks for one graph, and makes it if it must."""

    facts: GraphFacts
    # What ends with the call: its lease, and the watch on the user's code.
    stack: contextlib.ExitStack
    lookup: GraphLookup | None = None


@dataclasses.dataclass
class FxCompile(GraphCompile):
    # Whether the key has all that it needs from here. If not, the graph is left to torch.
    is_named: bool = False


@dataclasses.dataclass
class AotCompile(GraphCompile):
    load_error: Exception | None = None


class RemoteCache:
    """get() always misses: variants come through iterate_over_candidates."""

    def get(self, key: str) -> None:
        return None

    def put(self, key: str, value: dict[str, Any]) -> None:
        with warn_on_error("saving a graph"):
            if lookup := context.get(GraphLookup):
                lookup.publish(base64.b64decode(value["data"]))


def back_remote_cache(kind: Kind, hook: Hook, cache_class: str, switch: str) -> None:
    """Wraps the reader of torch's `switch`, since newer releases keep settings per thread."""

    def clear(original: Function) -> Any:
        refresh.empty(kind)
        return original()

    hook.wraps(switch)(lambda original: kind.enabled() or original())
    hook.wraps("get_remote_cache")(lambda original: RemoteCache() if kind.enabled() else original())
    internals.CLEARING.wraps(f"{cache_class}.clear")(clear)


@internals.FX_GRAPHS.wraps("iterate_over_candidates")
def _candidates(original: Function, cls: Any, local: bool, remote_cache: Any, key: str) -> Any:
    lookup = context.get(GraphLookup)
    if not lookup or lookup.key != key:
        return original(cls, local, remote_cache, key)
    directory = cls._get_tmp_dir_for_key(key) if local else None
    candidates = lookup.candidates(directory, lambda: original(cls, True, None, key))
    # From torch 2.11 on, a third item says whether the graph was found locally.
    width = 3 if hasattr(cls, "_record_result") else 2
    return ((each.graph, each.content, each.is_local)[:width] for each in candidates)


@internals.FX_GRAPHS.wraps("find_guarded_entry")
def _find_entry(
    original: Function,
    cls: Any,
    key: str,
    local: bool,
    remote_cache: Any,
    evaluate_guards: Function,
    hints: list[int],
) -> Any:
    """Under --check, torch is told of a miss once it has chosen the graph that would have hit."""
    graph, content, info = original(cls, key, local, remote_cache, evaluate_guards, hints)
    lookup = context.get(GraphLookup)
    if not lookup or lookup.key != key:
        return graph, content, info
    lookup.example_sizes = hints
    if graph is None or not lookup.is_checked:
        return graph, content, info
    if all(_has_fx_graph(*pointer) for pointer in fx_pointers(graph)):
        lookup.hold_back()
    else:
        lookup.reject(FX_GRAPH_MISSING)
    return None, None, info


def _has_fx_graph(key: str, debug_lines: list[str], guards: str | None) -> bool:
    """Looks for one as loading an AOT entry would."""
    with context.open(GraphLookup, GraphLookup(FX, key, debug_lines, GraphFacts())):
        graph, *_ = internals.codecache.FxGraphCache.find_guarded_entry(
            key, True, RemoteCache(), lambda stored, _: stored == guards, []
        )
    return graph is not None


@internals.FX_GRAPHS.wraps("_write_to_local_cache")
@internals.AOT_GRAPHS.wraps("_write_to_local_cache")
def _write_locally(original: Function, key: str, content: bytes) -> Any:
    lookup = context.get(GraphLookup)
    return original(key, lookup.with_record(content) if lookup and lookup.key == key else content)
