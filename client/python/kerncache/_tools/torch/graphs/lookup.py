"""The search for one compiled graph, in Inductor's directory and then in the daemon.

Graphs that share a key, and differ in their guards or facts, are the variants of one entry.
"""

import contextlib
import dataclasses
import os
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kerncache._dependencies import side_effects
from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._report import warn_on_error, warn_once
from kerncache._session import Artifact, Files, Item, Kind, context, record, refresh, session
from kerncache._session.kind import Facts
from kerncache._session.record import Record
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.bypasses import count_bypass, explain_old_local_graph, unchecked
from kerncache._tools.torch.graphs.ddp_buckets import BucketChain
from kerncache._tools.torch.graphs.facts import CPP_SETTING, PLACEMENT, GraphFacts
from kerncache._tools.torch.graphs.kinds import FX
from kerncache._tools.torch.keys import (
    graph_environment,
    key_details,
    names_local_directory,
    without_settings_text,
)

# Among the lines that describe a key, which an AOT entry keeps with its pointer to an FX graph.
FOR_ALL_RANKS = "the same for all ranks"

# The keys and guards of the FX graphs that the daemon is known to have.
_shared_fx_graphs: set[tuple[str, str]] = set()


@dataclasses.dataclass(frozen=True)
class Candidate:
    graph: Any
    content: bytes
    is_local: bool
    # Of a local one. Stock PyTorch leaves none.
    made: Record | None = None


@dataclasses.dataclass(frozen=True)
class Pointer:
    """Finds one variant of an entry again."""

    key: str
    for_all_ranks: bool
    guards: str
    proved: Facts


class GraphLookup:
    """Torch draws `candidates` until the guards of one hold, and loads that one.

    Only a caller that `can_make` the graph can check it. Others look it up for an entry that points
    to it, and if that one is checked, they will be followed by a caller that can.
    """

    def __init__(
        self,
        kind: Kind,
        key: str,
        debug_lines: list[str],
        facts: GraphFacts,
        can_make: bool = False,
        lease: bool = False,
    ) -> None:
        def describe() -> Item:
            shared = FOR_ALL_RANKS in debug_lines
            details = key_details(debug_lines) | facts.outline()
            return Item(key, graph_environment(shared), details, facts.observe, shared)

        self.key = key
        self.facts = facts
        # The candidate that torch has stopped at.
        self.taken: Candidate | None = None
        # Set once it has hit or its new graph has been shared, just before `on_stored` is called.
        self.pointer: Pointer | None = None
        self.on_stored: Callable[[], None] = lambda: None
        self.is_checked = can_make and kind.is_checked()
        # The values that its dynamic sizes have in this call.
        self.example_sizes: list[int] = []
        self._can_make = can_make
        self._directory: str | None = None
        self._replaced_locally: bytes | None = None
        self.for_all_ranks = FOR_ALL_RANKS in debug_lines
        self._kind = kind
        self._lease = lease
        self._lookup = session.lookup(kind, describe)
        self._remaining: Iterator[Candidate] | None = None
        self._new_files: list[str] = []
        self._sealed: tuple[Any, Files, Record, str | None] | None = None

    def __enter__(self) -> "GraphLookup":
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._can_make or not self._kind.is_checked():  # Else it would count twice.
            self._lookup.__exit__(*exception)

    @property
    def seconds(self) -> float:
        return self._lookup.seconds

    def circumstances(self) -> dict[str, str]:
        """Heuristics go by the example sizes, and a backward that is kept may overwrite nothing."""
        found = {"for other example sizes": config_hash(list(map(str, self.example_sizes)))[:16]}
        if self._kind is not FX:
            in_backward = internals.C._current_graph_task_id() >= 0
            keeps_graph = in_backward and internals.C._autograd._get_current_graph_task_keep_graph()
            found["with another retain_graph"] = str(keeps_graph)
            # Newer releases of torch leave these out of this key, but not out of its FX graphs'.
            found["with other names for its sizes"] = " ".join(self.facts.names_of_sizes)
        return found

    def settle_facts(self) -> None:
        """For a graph that will be saved after more of the job has run."""
        with contextlib.suppress(UncheckableError):  # Saving meets it again.
            self.facts.finish()

    def candidates(self, directory: str | None, local: Callable[[], Any]) -> Iterator[Candidate]:
        """After `fail`, goes on where it was. `local` returns torch's own candidates."""
        self._directory = directory
        self._remaining = self._remaining or self._all_candidates(directory, local)
        with warn_on_error(f"looking for a {self._kind.name} entry"):
            for candidate in self._remaining:
                self.taken = candidate
                self._prepare_files(candidate.graph)
                yield candidate
        self.taken = None

    def succeed(self) -> None:
        """Torch has loaded the candidate that it took."""
        assert self.taken
        graph, made = self.taken.graph, self.taken.made
        side_effects.repeat(made.facts if made else self._lookup.stored_facts)
        if not self.taken.is_local:
            if self._lookup.asked:
                self._lookup.accept()
            _fetched_for_buckets()[self._kind, self.key] = self.taken.content
            self._note_shared(graph)
        elif not made:
            explain_old_local_graph(self._kind)
            warn_once(
                "unrecorded",
                "not sharing graphs that the local directory had before kerncache was used, since"
                " they cannot be checked; `kerncache run --refresh` makes and shares them",
            )
        elif self._can_share(graph) and self._lookup.publish_local(self.taken.content, made):
            self._lookup.note_local_hit()
            self._note_shared(graph)

    def hold_back(self) -> None:
        """Keeps the candidate that torch has taken, to compare it with the graph that it makes."""
        taken, self.taken = self.taken, None
        assert taken
        if taken.is_local:
            self._replaced_locally = taken.content
            self._lookup.hold_back_local({"": taken.content}, taken.made)
        else:
            self._lookup.hold_back({"": taken.content})

    def fail(self, error: Exception) -> bool:
        """Returns whether the error may be the taken candidate's, so that another may work."""
        taken, self.taken = self.taken, None
        if taken is None or (taken.is_local and not taken.made):
            return False
        self._lookup.fail(error)
        for path in self._new_files:
            refresh.discard(path)
        return True

    def reject(self, reason: str) -> None:
        self.taken = None
        self._lookup.reject(reason)

    def with_record(self, content: bytes) -> bytes:
        """Returns a new graph as the local directory should have it."""
        _, files, _, _ = self._seal(content)
        return next(iter(files.values()))

    def publish(self, content: bytes) -> None:
        graph, files, made, obstacle = self._seal(content)
        if obstacle:
            count_bypass(self._kind, obstacle)
        elif self._can_share(graph) and self._lookup.publish_sealed(files, made):
            self._note_shared(graph)

    def forget_sealed(self) -> None:
        """The next graph that is saved takes the place of the last, in the local directory too."""
        if self._sealed:
            (self._replaced_locally,) = self._sealed[1].values()
        self._sealed = None

    def _seal(self, content: bytes) -> tuple[Any, Files, Record, str | None]:
        if not self._sealed:
            graph, obstacle = pickle.loads(content), None
            if any('extern "C"' in each.source_code for each in _compiled_graphs(graph)):
                self.facts.add(CPP_SETTING)
            if self.facts.placement.overlaps and _writes_to_inputs(graph):
                self.facts.add(PLACEMENT)
            if any(names_local_directory(each.source_code) for each in _compiled_graphs(graph)):
                obstacle = "its code names files in this worker's cache directory"
            if not self._kind.enabled():
                obstacle = "compiling it has run a collective"
            try:
                self.facts.finish()
            except UncheckableError as error:
                obstacle = unchecked(error)
            facts = self.facts.known
            artifact = Artifact({"": content}, facts, graph.guards_expr or "", self.circumstances())
            files, made = self._lookup.seal(artifact)
            self._discard_replaced()
            if obstacle:  # Without its key, a later local hit will not publish it either.
                files = {"": dataclasses.replace(made, key="").append_to(content)}
            self._sealed = graph, files, made, obstacle
        return self._sealed

    def _discard_replaced(self) -> None:
        """Torch names a local graph by its bytes, so the new one would only be put beside it."""
        if self._directory and self._replaced_locally:
            for path in Path(self._directory).glob("*"):
                with contextlib.suppress(OSError):
                    if path.read_bytes() == self._replaced_locally:
                        path.unlink()
        self._replaced_locally = None

    def _all_candidates(
        self, directory: str | None, local: Callable[[], Any]
    ) -> Iterator[Candidate]:
        if directory:
            for path in Path(directory).glob("*"):
                refresh.discard_if_outdated(path)
            for graph, content, *_ in local():
                _, made = record.split(content)
                if not (made and self._lookup.find_change(made.facts)):
                    yield Candidate(graph, content, True, made)
        if content := _fetched_for_buckets().get((self._kind, self.key)):
            yield Candidate(pickle.loads(content), content, False)
        for files in self._lookup.candidates(self._lease):
            try:
                graph = pickle.loads(files[""])
            except Exception as error:
                self._lookup.fail(error)
            else:
                self._lookup.reject("its guards do not hold for these shapes")  # Unless they do.
                yield Candidate(graph, files[""], False)

    def _prepare_files(self, graph: Any) -> None:
        """Loading a graph writes its code and kernels, but keeps any that are there already."""
        self._new_files = []
        with contextlib.suppress(AttributeError):  # Loading will show what is wrong with it.
            for path in _files_of(graph):
                refresh.discard_if_outdated(path)
                if not os.path.exists(path):
                    self._new_files.append(path)

    def _can_share(self, graph: Any) -> bool:
        """Whether all that could read an AOT entry could also read what it points to."""
        for key, debug_lines, guards in fx_pointers(graph):
            if (key, guards or "") not in _shared_fx_graphs:
                return False
            if self._lookup.item and self._lookup.item.shared > (FOR_ALL_RANKS in debug_lines):
                return False
        return True

    def _note_shared(self, graph: Any) -> None:
        proved = {} if self._kind is FX else self.facts.proved_by_frame()
        if self._kind is FX:
            _shared_fx_graphs.add((self.key, graph.guards_expr or ""))
        self.pointer = Pointer(self.key, self.for_all_ranks, graph.guards_expr or "", proved)
        self.on_stored()


def stored_lines(debug_lines: list[str], facts: GraphFacts) -> list[str]:
    """The lines that describe a key, as an entry keeps them."""
    return without_settings_text(debug_lines) + [FOR_ALL_RANKS] * (not facts.may_depend_on_rank)


def fx_pointers(graph: Any) -> Iterator[tuple[str, list[str], str | None]]:
    """The key, debug lines and guards of each FX graph that an AOT entry points to."""
    for half in _halves(graph):
        if pointer := getattr(half, "fx_graph_cache_info", None):
            yield *pointer, half.fx_graph_guard_expr


def _fetched_for_buckets() -> dict[tuple[object, str], bytes]:
    """The graphs that have hit while DDP's optimizer compiles one model, whose layers repeat."""
    chain = context.get(BucketChain)
    return chain.fetched if chain else {}


def _halves(graph: Any) -> list[Any]:
    """The forward and backward of an AOT entry. Each holds an FX graph, or points to one."""
    return [half for name in ("compiled_fw", "compiled_bw") if (half := getattr(graph, name, None))]


def _writes_to_inputs(graph: Any) -> bool:
    inputs = graph.runtime_metadata.input_info if _halves(graph) else ()
    return any(each.mutates_data or each.mutates_metadata for each in inputs)


def _compiled_graphs(graph: Any) -> list[Any]:
    held = [graph, *(getattr(half, "result", None) for half in _halves(graph))]
    return [each for each in held if hasattr(each, "source_code")]


def _files_of(graph: Any) -> Iterator[str]:
    for each in _compiled_graphs(graph):
        yield internals.codecache.get_path(each.cache_key, "py")[2]
        for kernel in each._triton_bundle.kernel_artifacts if each._triton_bundle else ():
            yield os.path.join(
                internals.cache_dirs.triton_cache_dir(kernel.device), kernel.kernel_hash
            )
