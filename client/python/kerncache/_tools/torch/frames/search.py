"""The search for one stored frame, and the wait for a worker that is tracing it.

Only tracing shows whether a frame can be stored, and whether other ranks can use it. If not, its
maker stores a notice among the entry's variants, so that workers do not trace one after the other.
"""

import contextlib
import dataclasses
import enum
import pickle

from kerncache import _environment
from kerncache._dependencies import side_effects
from kerncache._hashing import config_hash
from kerncache._hooks.collector import without_collections
from kerncache._report import log, warn_on_error
from kerncache._session import Artifact, Files, Item, Lookup, session
from kerncache._settings import CHECK, SKIP_TRACING
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames import backward, comparable
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.proof.compare import MismatchError
from kerncache._tools.torch.frames.reports import without_inductors_counts
from kerncache._tools.torch.frames.stored import LoadedFrame
from kerncache._tools.torch.graphs.facts import GraphFacts
from kerncache._tools.torch.graphs.kinds import AOT
from kerncache._tools.torch.keys import graph_environment
from kerncache.v1 import cache_pb2 as pb

FRAME = dataclasses.replace(
    AOT,
    name="frame",
    needs=[internals.FRAMES],
    making=pb.TRACING,
    rules="7",
    comparable=comparable.of_frame,
    check_switch=lambda: CHECK.get() or SKIP_TRACING.get() == "check",
    # A hit raises it too, if the job has forbidden recompiles.
    is_harmless=lambda error: isinstance(error, internals.exc.RecompileError),
)


class _Notice(bytes, enum.Enum):
    DO_NOT_WAIT = b"Its last maker could not store it."
    BY_RANK = b"Each rank has an entry of its own."


class FrameSearch:
    """Its lookups end with `stack`."""

    def __init__(self, frame: Frame, details: dict[str, str], stack: contextlib.ExitStack) -> None:
        name = f"{frame.name[-200:]}/{config_hash(details)[:32]}"
        observe = GraphFacts().observe

        def begin(shared: bool) -> Lookup:
            item = Item(name, graph_environment(shared), details, observe, shared)
            return stack.enter_context(session.lookup(FRAME, lambda: item))

        self._frame = frame
        self._shared, self._own = begin(shared=True), begin(shared=False)
        self._notices: set[_Notice] = set()
        # The one that has hit, or that a new frame goes to.
        self.lookup = self._shared

    def find(self) -> LoadedFrame | None:
        """Returns None if the caller is to trace the frame."""
        may_wait = backward.is_compiled_early() or not self._frame.trains
        for files in self.lookup.candidates(lease=may_wait):
            if files[""].startswith(_Notice.DO_NOT_WAIT):
                self._notices.add(_Notice.DO_NOT_WAIT)
                self.lookup.stop_waiting()
                self.lookup.reject("its last maker could not store it")
            elif files[""].startswith(_Notice.BY_RANK):
                self._shared.abandon()
                self._go_to_own_rank()
                return self.find()
            elif loaded := self._load(files):
                if FRAME.is_checked():
                    self.lookup.hold_back(files)
                    break
                self.lookup.accept()
                side_effects.repeat(self.lookup.stored_facts)
                return loaded
        return None

    def release_waiters(self) -> None:
        self._announce(_Notice.DO_NOT_WAIT)

    def keep_to_own_rank(self) -> None:
        is_one_of_several = _environment.world_size() > 1
        if is_one_of_several and self.lookup is self._shared and self._announce(_Notice.BY_RANK):
            self._go_to_own_rank()

    def _go_to_own_rank(self) -> None:
        self.lookup = self._own
        self._notices.clear()

    def _announce(self, notice: _Notice) -> bool:
        # Under --check, it would be compared with the frame that was held back.
        if notice in self._notices or FRAME.is_checked():
            return False
        self._notices.add(notice)
        with warn_on_error("saving a frame"):
            return self.lookup.publish(Artifact({"": notice.value}, variant=notice.name))
        return False

    def _load(self, files: Files) -> LoadedFrame | None:
        counting = without_inductors_counts if FRAME.is_checked() else contextlib.nullcontext
        try:
            with without_collections(), counting():
                loaded: LoadedFrame = pickle.loads(files[""]).load(self._frame)
                return loaded
        except MismatchError as error:
            self.lookup.reject(str(error))
        except Exception as error:
            log.debug("loading %s", self._frame.name, exc_info=True)
            self.lookup.fail(error)
        return None
