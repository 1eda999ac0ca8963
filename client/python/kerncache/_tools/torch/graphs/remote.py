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
from kerncache._tools.torch.graphs.lookup import GraphLookup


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


@internals.FX_GRAPHS.wraps("_write_to_local_cache")
@internals.AOT_GRAPHS.wraps("_write_to_local_cache")
def _write_locally(original: Function, key: str, content: bytes) -> Any:
    lookup = context.get(GraphLookup)
    return original(key, lookup.with_record(content) if lookup and lookup.key == key else content)
