"""Looks for a stored frame where Dynamo would trace, and stores the frames that it does trace."""

import atexit
import contextlib
import copy
import functools
import inspect
import pickle
from typing import Any

from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._hooks.collector import without_collections
from kerncache._hooks.wrapping import Function
from kerncache._report import log, warn_on_error
from kerncache._session import Artifact, context, session
from kerncache._tools.torch import internals, source_key
from kerncache._tools.torch.compiles import compiling
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.reports import Reports
from kerncache._tools.torch.frames.search import FRAME, FrameSearch
from kerncache._tools.torch.frames.stored import StoredFrame
from kerncache._tools.torch.frames.trace import Trace
from kerncache._tools.torch.graphs.facts import GraphFacts
from kerncache._tools.torch.internals import FRAMES
from kerncache._tools.torch.state import patches

# The names and compile ids of the frames whose graphs have yet to be stored.
_waiting: dict[int, tuple[str, str]] = {}
_signature = functools.cache(inspect.signature)


@FRAMES.wraps("_compile", may_raise=True)
def _compile(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as stack:
        stack.enter_context(context.open(Trace, None))
        frame = search = loaded = None
        with warn_on_error("looking for a traced frame"), patches.own_changes():
            frame = Frame(_signature(original).bind(*args, **kwargs).arguments)
            if details := _key_details(frame):
                search = FrameSearch(frame, details, stack)
                with compiling():
                    loaded = search.find()
        if not (frame and search):
            return original(*args, **kwargs)
        if loaded:
            _announce(frame)
            return loaded.install(frame)
        return _trace(functools.partial(original, *args, **kwargs), frame, search)


def _key_details(frame: Frame) -> dict[str, str] | None:
    """Returns None for a frame that is left to Dynamo."""
    size, number = frame.arguments["cache_size"], frame.arguments["compile_id"]
    if internals.cache_size.exceeds_recompile_limit(size, number)[0]:
        return None
    with internals.inductor_config.patch(getattr(frame.backends[1], "config", None) or {}):
        if not FRAME.enabled():
            return None
    try:
        frame.require_support()
        source_key.recall()
        return frame.key_details()
    except Exception as error:
        _count_bypass(frame, error)
        return None


def _announce(frame: Frame) -> None:
    """Tells those who follow Dynamo's compiles. It raises if the job has forbidden recompiles."""
    arguments = frame.arguments
    if internals.cache_size.is_recompilation(arguments["cache_size"]) and arguments.get("frame"):
        entries = arguments.get("cache_entries_for_reasons", frame.cache_entries)
        internals.log_recompile(entries, arguments["frame"], arguments["compiler_fn"])
    handler, triggers = internals.callback.callback_handler, internals.callback.CallbackTrigger
    with handler.install_callbacks(triggers.DYNAMO, str(arguments["compile_id"])):
        pass


def _trace(compile: Function, frame: Frame, search: FrameSearch) -> Any:
    facts = GraphFacts()
    facts.begin_tracing()
    trace = Trace(frame.code, facts, search.release_waiters, search.keep_to_own_rank)
    profile = {name: copy.copy(entry) for name, entry in frame.profile.items()}
    earlier_reports = Reports.so_far()

    def store(outcome: Any, has_raised: bool = False) -> None:
        changed = {k: copy.copy(v) for k, v in frame.profile.items() if profile.get(k) != v}
        try:
            reports = Reports.so_far().since(earlier_reports)
            reports.counts["frames", "ok"] -= has_raised  # Dynamo's caller will count a hit as ok.
            with without_collections():
                made = StoredFrame.of(frame, trace, outcome, changed, reports)
            _store(made, trace, search, frame)
        except Exception as error:
            search.lookup.refute("traced again, it cannot be stored")
            search.release_waiters()
            _count_bypass(frame, error)

    try:
        with context.open(Trace, trace):
            outcome = compile()
    except internals.exc.Unsupported as error:
        box = frame.arguments.get("convert_frame_box")
        # Dynamo's caller then has the frame run as it is.
        if not (frame.arguments["one_graph"] or (box and box.error_on_graph_break)):
            strategy = filter(None, [getattr(error, "frame_exec_strategy", None)])
            store(internals.dynamo_types.ConvertFrameReturn(*strategy), has_raised=True)
        raise
    store(outcome)
    return outcome


def _store(made: StoredFrame, trace: Trace, search: FrameSearch, frame: Frame) -> None:
    facts = trace.facts.finish()
    named = frame.name, str(frame.arguments["compile_id"])
    graphs = [each.lookup for each in trace.compiled]
    sizes = [list(map(str, each.example_sizes)) for each in graphs]

    def publish() -> None:
        made.graphs = [each.pointer for each in graphs if each.pointer]
        if len(made.graphs) < len(graphs):
            _waiting[id(made)] = named
            search.release_waiters()
            return
        _waiting.pop(id(made), None)
        described = made.description
        variant = config_hash([described.guards, repr(described.objects), made.optimizers])
        examples = {"for other example sizes": config_hash(sizes)[:16]}
        # A hit fetches the graphs too, and they count for their own time.
        search.lookup.publish(
            Artifact({"": pickle.dumps(made)}, facts, variant, examples),
            -sum(each.seconds for each in graphs),
        )

    for each in graphs:
        each.on_stored = publish
    publish()


@atexit.register
def _count_waiting() -> None:
    for name, compile_id in _waiting.values():
        _count_as_traced(name, compile_id, "its graph was not stored")


def _count_bypass(frame: Frame, error: Exception) -> None:
    log.debug("not storing %s", frame.name, exc_info=True)
    is_foreseen = isinstance(error, UncheckableError)
    reason = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    _count_as_traced(frame.name, str(frame.arguments["compile_id"]), reason)


def _count_as_traced(name: str, compile_id: str, reason: str) -> None:
    reason = f"always traced, because {reason}"
    session.accounts.count_bypass(FRAME.name, name, reason, FRAME.making, compile_id)
