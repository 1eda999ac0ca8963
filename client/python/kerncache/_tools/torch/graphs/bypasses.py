"""Counts the graphs that are not cached, and keeps out those whose compile runs a collective."""

import re
import sys
import time
from typing import Any

from kerncache import _environment
from kerncache._client.transport import Key
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error, warn_once
from kerncache._session import Kind, context, session
from kerncache._tools.torch import collectives, internals
from kerncache._tools.torch.graphs.kinds import AOT, FX
from kerncache.v1 import cache_pb2 as pb

_KEEP_OUT = "Keep that call out of the graph with torch.compiler.disable, or make it a custom op."
# Torch's reasons, each with how a user would put it, and what to do. The first that matches counts.
_IN_USERS_WORDS = [
    (
        r"Unsupported call_function.*module: (\S+), Function name: (\S+)",
        r"it calls \1.\2",
        _KEEP_OUT,
    ),
    (r"Unsupported call_method.*[nN]ame: (\w+)", r"it calls the method \1", _KEEP_OUT),
    (r"Can't cache HigherOrderOperator: (\S+)", r"it calls \1", _KEEP_OUT),
    (r"Unsupported ([\w ]*?pass)\b", r"its \1 has no uuid()", "Make the pass a CustomGraphPass."),
    (
        r"frozen constants|freezing enabled",
        "its weights are frozen into it",
        "Set freezing to False.",
    ),
    (r"\bDTensor", "it has a DTensor", ""),
    (r"[pP]ickle (?:local object )?'([^']+)'", r"it holds a \1, which cannot be pickled", ""),
    (r"Failed to pickle|Reduce unsupported", "it holds an object that cannot be pickled", ""),
]


def count_bypass(kind: Kind, reason: str, remedy: str = "") -> None:
    reason = " ".join(reason.split())
    session.accounts.count_bypass(kind.name, _name_of_graph(), reason, remedy=remedy)


def explain_old_local_graph(kind: Kind) -> None:
    name = _name_of_graph()
    reason = "its graph was in the local directory before kerncache was used"
    session.accounts.explain(kind.name, name, reason, "Run it once with `kerncache run --refresh`.")
    session.accounts.add_span(pb.LOADING, time.time_ns(), Key(name, kind=kind.name))


def _name_of_graph() -> str:
    number = internals.guards_base.CompileContext.current_compile_id()
    return f"graph {number or 'outside torch.compile'}"


def _in_users_words(reason: str) -> tuple[str, str]:
    """Call while torch handles its exception, whose cause often names the object."""
    cause = getattr(sys.exc_info()[1], "__cause__", None)
    text = " ".join(f"{reason} {cause or ''}".split())
    for pattern, words, remedy in _IN_USERS_WORDS:
        if match := re.search(pattern, text):
            return match.expand(words), remedy
    return reason, ""


def unchecked(error: Exception) -> str:
    return f"what it depends on cannot be checked: {error}"


@internals.BYPASSES.wraps("log_cache_bypass")
def _on_bypass(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    cache, reason = args
    kind = AOT if "aot" in cache else FX
    if kind.enabled():
        count_bypass(kind, *_in_users_words(reason or "the compiler is being bisected"))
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
