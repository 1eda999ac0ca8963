"""The facts that a compiled graph depends on, and that Inductor's keys leave out.

op NAMESPACE::NAME          the schemas, fakes and lowerings of an operator outside torch
autograd NAMESPACE::NAME    its backward, and all else of it that is traced
setting NAME                global state that tracing or code generation reads
patch PLACE                 all of a patch to torch or Triton whose code has run
inputs that overlap         which of them share memory, and at what offsets
inputs that are leaves      of autograd's graph
inputs in memory            all offsets, and the tensors behind views, if those are compiled in
inputs on meshes            the process groups of DTensors
assumption CONDITION        that the job takes this for granted of its dynamic sizes
graph code                  the user's functions, classes and kernels that the graph holds
rank and world size         if code that ran may have asked for them
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from kerncache import _environment
from kerncache._dependencies import callers, watch
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import VLLM_PASSES, entry_points_of, users_code_in
from kerncache._dependencies.patches import Patch
from kerncache._dependencies.python_code import Recorder, WordSearch
from kerncache._session.kind import Facts
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.contents import GraphContents, checkpoint_policy
from kerncache._tools.torch.graphs.inputs import (
    Placement,
    SizeAssumptions,
    leaves_among,
    meshes_among,
    outline_of,
)
from kerncache._tools.torch.state import objects, operators, settings  # noqa: F401
from kerncache._tools.torch.state.patches import entries_for, find_patches, outline

CPP_SETTING = "setting threads, instruction set or compiler of its C++"
PLACEMENT = "inputs in memory"
_ATTENTION = "setting attention backends"
# On some GPUs, the first attention that torch traces or runs changes the order of these for good.
_ATTENTION_OF_FRAME = "setting attention backends before tracing"
_EXTENSIONS = "setting custom passes and patterns"
_SHARDING = "setting sharding rules"
_MESHES = "inputs on meshes"
_GRAPH_CODE = "graph code"
_PATCHES = "setting patches to torch and Triton"
# These call code that is known by its name: an operator's real kernel, or the rest of vLLM.
_KNOWN_CALLERS = ("torch._ops", "torch._library.custom_ops", *VLLM_PASSES)

# By the digests of the job's passes and patches, the search of the code that those could run.
_searches: dict[tuple[str | None, ...], WordSearch] = {}


class GraphFacts(Recorder):
    """Without a graph, as for a frame or an FX graph behind an AOT entry, it takes an empty one.

    The facts that are `proved` are taken to hold: see `proved_by_frame`.
    """

    def __init__(
        self,
        graph: Any = None,
        inputs: Sequence[Any] | None = None,
        code: Iterable[object] = (),
        decompositions: dict[Any, Any] | None = None,
        proved: Facts | None = None,
    ) -> None:
        self._graph, self._inputs, self._code = graph, inputs, list(code)
        self._decompositions = decompositions
        self._proved = proved or {}
        self._search: WordSearch | None = None
        self.placement = Placement.of(inputs or ())
        by_name: dict[str, Callable[[], object]] = {
            "setting autocast": settings.autocast,
            _ATTENTION: settings.attention,
            _ATTENTION_OF_FRAME: settings.attention,
            "setting torch.backends or default dtype": settings.backends,
            "setting for sizes or collectives": settings.sizes_and_collectives,
            "setting decompositions": self._names_of_decompositions,
            _SHARDING: settings.sharding_rules,
            CPP_SETTING: settings.cpp_code,
            _EXTENSIONS: settings.extensions,
            _PATCHES: lambda: list(map(outline, self.patches.values())),
            "inputs that overlap": lambda: self.placement.overlaps,
            "inputs that are leaves": lambda: leaves_among(inputs or ()),
            _MESHES: lambda: meshes_among(inputs or ()),
            PLACEMENT: lambda: self.placement,
        }
        super().__init__(
            {
                "op": lambda name: [operators.interface_of(name), entries_for(name)],
                "autograd": operators.formulas_of,
                "setting": lambda name: by_name[f"setting {name}"](),
                "inputs": lambda name: by_name[f"inputs {name}"](),
                "patch": lambda place: self.patches[place].value,
                "assumption": lambda condition: True,
                "graph": lambda _: [self.contents.users_code, self._code],
                "rank": lambda _: [_environment.rank(), _environment.world_size()],
            }
        )

    @functools.cached_property
    def contents(self) -> GraphContents:
        return GraphContents(self._graph)

    @functools.cached_property
    def patches(self) -> dict[str, Patch]:
        return find_patches(self._decompositions or {})

    @property
    def users_code(self) -> list[object]:
        """Only a reader that has these objects can check the graph's facts."""
        return [*self.contents.users_code, *self._code]

    @property
    def may_depend_on_rank(self) -> bool:
        """The user's code may ask for the rank in ways that no fact shows."""
        portable = internals.compiler_config.optional("compile_on_one_rank")
        is_extended = any(each.key and users_code_in(each.value) for each in self.patches.values())
        return (
            self.has_met_users_code
            or is_extended
            or (self.contents.is_distributed and not portable)
        )

    @property
    def names_of_sizes(self) -> list[str]:
        return [str(each) for each in self._inputs or () if type(each).__name__ == "SymInt"]

    def has_checkpoint_policy(self) -> bool:
        return any(map(checkpoint_policy, self._graph.modules()))

    def outline(self) -> dict[str, str]:
        return (
            {} if self._graph is None else self.contents.outline() | outline_of(self._inputs or ())
        )

    def observe(self, fact: str) -> str | None:
        if fact in self._proved:
            return self._proved[fact]
        source, _, condition = fact.partition(" ")
        # A graph without inputs is reached through an entry or a frame that has checked them.
        if source == "assumption" and self._inputs is not None:
            return super().observe(fact) if SizeAssumptions(self._inputs).include(condition) else ""
        return super().observe(fact)

    def proved_by_frame(self) -> Facts:
        """The facts that only tracing would show, and that follow from what a frame checks."""
        of_inputs = "inputs that overlap", "inputs that are leaves", PLACEMENT, _MESHES
        return {name: self.observe(name) or "" for name in (*of_inputs, _ATTENTION, _GRAPH_CODE)}

    def begin_tracing(self) -> None:
        """Adds all that is known before AOTAutograd runs."""
        self.add("setting autocast")
        self.add(_ATTENTION_OF_FRAME if self._graph is None else _ATTENTION)
        self.add("setting decompositions")
        self.add(_GRAPH_CODE)
        if self.contents.is_distributed:
            self.add(_SHARDING)
            self.add(_MESHES)
        self.add("inputs that overlap")
        self.add("inputs that are leaves")
        self.begin_lowering()
        for name in self.contents.operators:
            self.add(f"autograd {name}")

    def begin_lowering(self) -> None:
        """The same for Inductor."""
        self.add("setting torch.backends or default dtype")
        self.add("setting for sizes or collectives")
        self.add(_PATCHES)
        self.add(_EXTENSIONS)
        for name in self.contents.operators:
            self.add(f"op {name}")

    @contextlib.contextmanager
    def making(self) -> Iterator[None]:
        """Open while the graph is compiled."""
        for condition in SizeAssumptions(self._inputs or ()).conditions():
            self.add(f"assumption {condition}")
        has_patches = any(users_code_in(each.value) for each in self.patches.values())
        expects_users_code = self.has_met_users_code or self.contents.operators or has_patches
        with self.watching() if watch.IS_CHEAP or expects_users_code else contextlib.nullcontext():
            yield

    def marks(self) -> dict[str, str]:
        """A part of the key for what passes may read of nodes' `meta`. Raises UncheckableError."""
        key = self.known.get(_EXTENSIONS), self.known.get(_PATCHES)
        if key not in _searches:
            found = (x.value for x in self.patches.values() if x.place.startswith("torch._"))
            _searches[key] = WordSearch([settings.extensions(), *found])
        self._search = _searches[key]
        marks = self.contents.marks({"custom", *self._search.words})
        if not self._search.is_complete:  # `finish` then sees to it that no other one was read.
            marks.append(sorted(self.contents.names_of_marks()))
        return {"marks_on_nodes": Fingerprinter().digest(marks)} if marks else {}

    def finish(self) -> dict[str, str]:
        facts = super().finish()
        if self._search and not self._search.is_complete:
            unforeseen = self.words - {"custom", *self._search.words}
            if names := unforeseen & self.contents.names_of_marks():
                raise UncheckableError(f"code far from its passes may read the mark {min(names)!r}")
        if any("rank" in word or "world_size" in word for word in self.words):
            self.add("rank and world size")
            return super().finish()
        return facts

    @functools.cached_property
    def _code_of_patches(self) -> dict[str, set[int]]:
        return {x.place: set(map(id, entry_points_of(x.value))) for x in self.patches.values()}

    def _names_of_decompositions(self) -> str:
        default = internals.decomposition.select_decomp_table
        return settings.decompositions(
            default() if self._decompositions is None else self._decompositions
        )

    def _may_change(self, fact: str) -> bool:
        if fact.startswith("setting") and fact not in (_EXTENSIONS, _PATCHES):
            return fact == _ATTENTION_OF_FRAME  # Torch changes others only while it compiles.
        return super()._may_change(fact)

    def _explain_call(self, frame: FrameType) -> None:
        code = frame.f_code
        for place, held in self._code_of_patches.items():
            if id(code) in held:
                self.add(f"patch {place}")
        # Dynamo, unlike the compilers after it, reaches the user's code through guarded objects.
        if self._graph is None or self.covers(code) or callers.has_users_caller(frame):
            return
        is_protocol = code.co_name.startswith("__") and not code.co_name.startswith(
            ("__call", "__torch")
        )
        if not (is_protocol or callers.module_of_caller(frame).startswith(_KNOWN_CALLERS)):
            name = f"{frame.f_globals.get('__name__')}.{code.co_name}"
            raise UncheckableError(f"torch has called {name}, and nothing shows how it came to")
