"""A frame as it is stored: made from a trace, and compared with a live frame."""

import collections
import contextlib
import dataclasses
import importlib
import itertools
import re
import types
from collections.abc import Iterator
from typing import Any

from kerncache._dependencies.bytecode import reads_of, with_inner_code
from kerncache._dependencies.instances import UncheckableError
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames import backends
from kerncache._tools.torch.frames.backends import Backend
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.guards import Guards
from kerncache._tools.torch.frames.packing import References, pack, unpack
from kerncache._tools.torch.frames.proof import Description, MismatchError, Proof, Reads
from kerncache._tools.torch.frames.result import Result
from kerncache._tools.torch.frames.trace import Trace, root_of
from kerncache._tools.torch.graphs.lookup import Pointer

_loads = itertools.count()
# The globals of a named tuple's constructor. They are the same for all, but for `__name__`.
_OF_NAMED_TUPLES = collections.namedtuple("Any", ()).__new__.__globals__


@dataclasses.dataclass
class StoredFrame:
    # Dynamo's globals for the modules of inlined code, which all of its frames share.
    aliases: dict[str, str]
    # The globals of this frame alone. Dynamo numbers them as it goes, so a hit renames them.
    names: list[str]
    # Those of them that are namespaces: a module's name, "<builtins>" or "<named tuple>".
    modules: dict[str, str]
    guards: bytes  # A Guards and a Reads.
    description: Description
    result: bytes
    # Known only when the last of them has been stored, which is after its first backward.
    graphs: list[Pointer]

    @classmethod
    def of(
        cls, frame: Frame, trace: Trace, code: Any, strategy: Any, sizes_seen: dict[str, Any]
    ) -> "StoredFrame":
        """Raises UncheckableError. `code` is Dynamo's new code, or None if it has given up."""
        if trace.obstacle or not trace.guards_state:
            raise UncheckableError(trace.obstacle or "Dynamo has not traced it")
        installed = _installed_globals(frame, trace, code)
        names = {old: f"{_stem(old)}_{number}" for number, old in enumerate(installed)}
        guards = Guards.of(trace.guards, trace.guards_state, trace.shape_guards if code else None)
        reads = Reads.of(frame, trace)
        made = cls(
            aliases=dict(trace.output.import_sources),
            names=list(names.values()),
            modules={},
            guards=pack((guards, reads), References(names)),
            description=Description([], []),
            result=b"",
            graphs=[],
        )
        called: dict[str, Any] = {}
        for old, value in installed.items():
            if old == trace.output.name_of_builtins_dict_key_in_fglobals:
                made.modules[names[old]] = "<builtins>"
            elif type(value) is dict and value | {"__name__": "namedtuple_Any"} == _OF_NAMED_TUPLES:
                made.modules[names[old]] = "<named tuple>"
            elif isinstance(value, types.ModuleType):
                made.modules[names[old]] = value.__name__
            else:
                called[names[old]] = _called_global(old, value, trace)

        # It is described as a reader will see it, which also shows that a reader can.
        proof = made._describe(frame, trace, reads)
        if code and proof.sources.holds_address(code.co_consts):
            raise UncheckableError("the address of an object is built into it")
        made.guards = pack((guards, reads), References(names))
        actions = int(strategy.cur_action), int(strategy.recursive_action)
        result = Result(code, actions, called, sizes_seen, list(trace.marked.items()))
        made.result = pack(result, References(names, proof.fingerprinter.code, trace.resumptions))
        return made

    def load(self, frame: Frame) -> "LoadedFrame":
        """Raises MismatchError unless it suits. Changes nothing that Dynamo or the job reads."""
        with self._installing(frame) as (names, builtins, suffix):
            guards, reads = unpack(self.guards, References(names))
            proof = Proof(frame, guards, reads)
            manager = proof.check(self.description, builtins, suffix)
            result = unpack(self.result, References(names, proof.fingerprinter.code))
            modules = {names[name]: frame.globals[names[name]] for name in self.modules}
        linked = result.link(frame, backends.load(frame, self.graphs))
        new_globals = modules | {names[name]: value for name, value in linked.items()}
        return LoadedFrame(result, proof, manager, new_globals)

    def _describe(self, frame: Frame, trace: Trace, reads: Reads) -> Proof:
        with self._installing(frame) as (names, builtins, suffix):
            guards, _ = unpack(self.guards, References(names))
            with internals.C.DisableTorchFunction():
                proof = Proof(frame, guards, reads, trace.earlier_marks)
                objects = [description for _, description in proof.describe_objects()]
                objects += reads.cover_inlined_code(trace, proof.fingerprinter)
            try:
                self.description = Description(objects, proof.build_guards(builtins, suffix)[1])
            except MismatchError as error:
                raise UncheckableError(str(error)) from None
        return proof

    @contextlib.contextmanager
    def _installing(self, frame: Frame) -> Iterator[tuple[dict[str, str], str, str]]:
        """Gives the frame the globals that its guards read."""
        suffix = f"_stored{next(_loads):08}"
        names = {name: name + suffix for name in self.names}
        builtins = next(names[name] for name, of in self.modules.items() if of == "<builtins>")
        dicts = {"<builtins>": frame.arguments["builtins"], "<named tuple>": _OF_NAMED_TUPLES}
        try:
            for alias, name in self.aliases.items():
                if frame.globals.setdefault(alias, module := _import(name)) is not module:
                    raise MismatchError(f"the module {name} has been replaced")
            for name, of in self.modules.items():
                frame.globals[names[name]] = dicts.get(of) or _import(of)
            yield names, builtins, suffix
        finally:
            for name in self.modules:
                frame.globals.pop(names[name], None)


@dataclasses.dataclass
class LoadedFrame:
    result: Result
    proof: Proof
    guards: Any
    globals: dict[str, object]

    def install(self, frame: Frame) -> Any:
        return self.result.install(frame, self.proof.sources, self.guards, self.globals)


def _import(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MismatchError(f"the module {name} cannot be imported: {error}") from None


def _stem(name: str) -> str:
    return re.split(r"_\d", name)[0]


def _installed_globals(frame: Frame, trace: Trace, code: Any) -> dict[str, object]:
    """In the order in which the code names them."""
    output = trace.output
    used = (
        [path[0] for each in with_inner_code(code) for path in reads_of(each).globals]
        if code
        else []
    )
    for name in used:
        is_accounted_for = name in output.installed_globals or name in output.import_sources
        if not is_accounted_for and name not in frame.names_before and name in frame.globals:
            raise UncheckableError(f"Dynamo has made the global {name} for it")
    guarded = {
        getattr(root_of(guard.originating_source), "global_name", "") for guard in trace.guards
    }
    names = [output.name_of_builtins_dict_key_in_fglobals, *used, *sorted(guarded)]
    return {name: frame.globals.get(name) for name in names if name in output.installed_globals}


def _called_global(name: str, value: Any, trace: Trace) -> object:
    if name.startswith("__compiled_fn"):
        return Backend.of(value, [compiled for compiled, _ in trace.compiled])
    if id(value) in trace.resumptions:
        return value
    if id(code := getattr(value, "__code__", None)) in trace.resumptions:
        return (code,)
    raise UncheckableError(f"Dynamo has put a {type(value).__name__} into the global {_stem(name)}")
