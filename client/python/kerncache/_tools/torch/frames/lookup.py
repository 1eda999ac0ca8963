"""Looks for a stored frame where Dynamo would trace, and stores the frames that it does trace."""

import atexit
import contextlib
import copy
import dataclasses
import functools
import inspect
import pickle
from typing import Any

from kerncache._dependencies import side_effects
from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._hooks.collector import without_collections
from kerncache._hooks.wrapping import Function
from kerncache._report import log, warn_on_error
from kerncache._session import Artifact, Item, Lookup, context, session
from kerncache._settings import CHECK, SKIP_TRACING
from kerncache._tools.torch import internals
from kerncache._tools.torch.compiles import compiling
from kerncache._tools.torch.frames import comparable
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.proof import MismatchError
from kerncache._tools.torch.frames.stored import LoadedFrame, StoredFrame
from kerncache._tools.torch.frames.trace import Trace
from kerncache._tools.torch.graphs.facts import GraphFacts
from kerncache._tools.torch.graphs.kinds import AOT
from kerncache._tools.torch.internals import FRAMES
from kerncache._tools.torch.keys import graph_environment
from kerncache._tools.torch.state import patches

FRAME = dataclasses.replace(
    AOT,
    name="frame",
    needs=[FRAMES],
    rank=lambda: None,
    comparable=comparable.of_frame,
    check_switch=lambda: CHECK.get() or SKIP_TRACING.get() == "check",
    # A hit raises it too, if the job has forbidden recompiles.
    is_harmless=lambda error: isinstance(error, internals.exc.RecompileError),
)

# The names of the frames whose graphs have yet to be stored.
_waiting: dict[int, str] = {}
_signature = functools.cache(inspect.signature)


@FRAMES.wraps("_compile", may_raise=True)
def _compile(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with contextlib.ExitStack() as stack:
        stack.enter_context(context.open(Trace, None))
        frame = lookup = loaded = None
        with warn_on_error("looking for a traced frame"), patches.own_changes():
            frame = Frame(_signature(original).bind(*args, **kwargs).arguments)
            if lookup := _look_up(frame, stack):
                with compiling():
                    loaded = _find(frame, lookup)
        if not (frame and lookup):
            return original(*args, **kwargs)
        if loaded:
            _announce(frame)
            return loaded.install(frame)
        return _trace(functools.partial(original, *args, **kwargs), frame, lookup)


def _look_up(frame: Frame, stack: contextlib.ExitStack) -> Lookup | None:
    size, number = frame.arguments["cache_size"], frame.arguments["compile_id"]
    if internals.cache_size.exceeds_recompile_limit(size, number)[0]:
        return None
    with internals.inductor_config.patch(getattr(frame.backends[1], "config", None) or {}):
        if not FRAME.enabled():
            return None
    try:
        frame.require_support()
        details = frame.key_details()
    except Exception as error:
        _count_bypass(frame, error)
        return None
    name = f"{frame.name[-200:]}/{config_hash(details)[:32]}"
    item = Item(name, graph_environment(for_all_ranks=True), details, GraphFacts().observe)
    return stack.enter_context(session.lookup(FRAME, lambda: item))


def _find(frame: Frame, lookup: Lookup) -> LoadedFrame | None:
    # A frame that trains is stored after its first backward. The job's own code runs before that,
    # and may wait in a collective for a worker that waits for the lease.
    for files in lookup.candidates(lease=not frame.trains):
        try:
            with without_collections():
                loaded: LoadedFrame = pickle.loads(files[""]).load(frame)
        except MismatchError as error:
            lookup.reject(str(error))
        except Exception as error:
            log.debug("loading %s", frame.name, exc_info=True)
            lookup.fail(error)
        else:
            if FRAME.is_checked():
                lookup.hold_back(files)
                break
            lookup.accept()
            side_effects.repeat(lookup.stored_facts)
            return loaded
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


def _trace(compile: Function, frame: Frame, lookup: Lookup) -> Any:
    facts = GraphFacts()
    facts.begin_tracing()
    trace = Trace(frame.code, facts)
    profile = {name: copy.copy(entry) for name, entry in frame.profile.items()}

    def store(outcome: Any) -> None:
        changed = {k: copy.copy(v) for k, v in frame.profile.items() if profile.get(k) != v}
        code = outcome.guarded_code.code if outcome.guarded_code else None
        try:
            with without_collections():
                made = StoredFrame.of(frame, trace, code, outcome.frame_exec_strategy, changed)
            _store(made, trace, lookup, frame.name)
        except Exception as error:
            lookup.refute("traced again, it cannot be stored")
            _count_bypass(frame, error)

    try:
        with context.open(Trace, trace):
            outcome = compile()
    except internals.exc.Unsupported as error:
        box = frame.arguments.get("convert_frame_box")
        # Dynamo's caller then has the frame run as it is.
        if not (frame.arguments["one_graph"] or (box and box.error_on_graph_break)):
            strategy = getattr(error, "frame_exec_strategy", None)
            store(
                internals.dynamo_types.ConvertFrameReturn(strategy)
                if strategy
                else internals.dynamo_types.ConvertFrameReturn()
            )
        raise
    store(outcome)
    return outcome


def _store(made: StoredFrame, trace: Trace, lookup: Lookup, name: str) -> None:
    facts = trace.facts.finish()
    graphs = [each for _, each in trace.compiled]
    sizes = [list(map(str, each.example_sizes)) for each in graphs]

    def publish() -> None:
        made.graphs = [each.pointer for each in graphs if each.pointer]
        if len(made.graphs) < len(graphs):
            _waiting[id(made)] = name
            return
        _waiting.pop(id(made), None)
        variant = config_hash([made.description.guards, repr(made.description.objects)])
        examples = {"for other example sizes": config_hash(sizes)[:16]}
        # A hit fetches the graphs too, and they count for their own time.
        lookup.publish(
            Artifact({"": pickle.dumps(made)}, facts, variant, examples),
            -sum(each.seconds for each in graphs),
        )

    for each in graphs:
        each.on_stored = publish
    publish()


@atexit.register
def _count_waiting() -> None:
    reason = "always traced, because its graph was not stored, as when its backward never runs"
    for name in _waiting.values():
        session.accounts.count_bypass(FRAME.name, name, reason)


def _count_bypass(frame: Frame, error: Exception) -> None:
    log.debug("not storing %s", frame.name, exc_info=True)
    is_foreseen = isinstance(error, UncheckableError)
    reason = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
    session.accounts.count_bypass(FRAME.name, frame.name, f"always traced, because {reason}")
