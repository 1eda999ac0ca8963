"""Counts the graphs that are not cached, and keeps out those whose compile runs a collective."""

from typing import Any

from kerncache import _environment
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error, warn_once
from kerncache._session import Kind, context, session
from kerncache._tools.torch import collectives, internals
from kerncache._tools.torch.graphs.kinds import AOT, FX


def count_bypass(kind: Kind, reason: str) -> None:
    number = internals.guards_base.CompileContext.current_compile_id()
    graph = f"graph {number or 'outside torch.compile'}"
    session.accounts.count_bypass(kind.name, graph, " ".join(reason.split()))


def unchecked(error: Exception) -> str:
    return f"what it depends on cannot be checked: {error}"


@internals.BYPASSES.wraps("log_cache_bypass")
def _on_bypass(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    cache, reason = args
    kind = AOT if "aot" in cache else FX
    if kind.enabled():
        count_bypass(kind, reason or "the compiler is being bisected")
    return original(*args, **kwargs)


@internals.COLLECTIVES.wraps("_check_can_cache", may_raise=True)
def _check_can_cache(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A rank that hit, even locally, would skip a collective that the others wait in."""
    option = None
    with warn_on_error("looking for options that run collectives"):
        if _environment.world_size() > 1 and not collectives.left_to_torch():
            option = internals.FX_GRAPHS.fits() and collectives.option_with_collectives()
    if option:
        reason = f"{option} runs collectives while compiling"
        warn_once("collectives", f"not caching graphs, because {reason}")
        raise internals.codecache.BypassFxGraphCache(reason)
    return original(*args, **kwargs)


@internals.COLLECTIVES.wraps("do_autotuning")
def _autotune(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    # Timing a collective takes every rank, so none may find the timings, or the graph, stored.
    if kwargs.get("is_collective") and context.budget:
        context.private = True
    return original(self, *args, **kwargs)
