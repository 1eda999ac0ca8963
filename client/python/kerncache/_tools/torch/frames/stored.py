"""A frame as it is stored: made from a trace, and compared with a live frame."""

import collections
import contextlib
import dataclasses
import importlib
import inspect
import itertools
import re
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from kerncache._dependencies.bytecode import reads_of, with_inner_code
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import module_of
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames import backends, lines
from kerncache._tools.torch.frames.backends import Backend
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.optimizers import OptimizerUse
from kerncache._tools.torch.frames.packing import References, pack, unpack
from kerncache._tools.torch.frames.proof.compare import Description, MismatchError, Proof, Reads
from kerncache._tools.torch.frames.proof.guards import Guards
from kerncache._tools.torch.frames.proof.sources import Sources
from kerncache._tools.torch.frames.reports import Reports
from kerncache._tools.torch.frames.result import Result, Resumption
from kerncache._tools.torch.frames.trace import Trace, root_of
from kerncache._tools.torch.graphs.lookup import Pointer

_Optimizers = list[tuple[OptimizerUse, Any]]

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
    # OptimizerUses, and by a global's name the number of the one whose optimizer it refers to.
    optimizers: bytes
    weak_references: dict[str, int]
    guards: bytes  # A Guards and a Reads.
    description: Description
    result: bytes
    # The frame's table of lines, as the maker had it.
    lines: bytes
    reports: bytes
    # Known only when the last of them has been stored.
    graphs: list[Pointer]

    @classmethod
    def of(
        cls, frame: Frame, trace: Trace, outcome: Any, sizes_seen: dict[str, Any], reports: Reports
    ) -> "StoredFrame":
        """Raises UncheckableError. `outcome` is Dynamo's, and has no code if it has given up."""
        code = outcome.guarded_code.code if outcome.guarded_code else None
        strategy = outcome.frame_exec_strategy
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
            optimizers=pack(list(trace.optimizers.values()), References(names)),
            weak_references={},
            guards=pack((guards, reads), References(names)),
            description=Description([], []),
            result=b"",
            lines=frame.code.co_linetable,
            reports=b"",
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
            elif type(value) is weakref.ref and id(value()) in trace.optimizers:
                made.weak_references[names[old]] = list(trace.optimizers).index(id(value()))
            else:
                called[names[old]] = _called_global(old, value, frame, trace)

        # It is described as a reader will see it, which also shows that a reader can.
        proof = made._describe(frame, trace, reads)
        if code and proof.sources.holds_address(code.co_consts):
            raise UncheckableError("the address of an object is built into it")
        made.guards = pack((guards, reads), References(names))
        actions = int(strategy.cur_action), int(strategy.recursive_action)
        held = [each.held for each in trace.compiled]
        marked, skipped = list(trace.marked.items()), _skipped_code(trace, code, called.values())
        result = Result(code, actions, called, sizes_seen, marked, held, skipped)
        references = References(names, proof.fingerprinter.code, trace.resumptions)
        made.result, made.reports = pack(result, references), pack(reports, references)
        return made

    def load(self, frame: Frame) -> "LoadedFrame":
        """Raises MismatchError unless it suits, and has then changed nothing of the job's."""
        with contextlib.ExitStack() as stack:
            names, builtins, suffix, optimizers = stack.enter_context(self._installing(frame))
            for use, optimizer in optimizers:
                if not use.applies_to(optimizer):
                    raise MismatchError(f"the state of {internals.source_name(use.source)} differs")
                stack.enter_context(use.repeating(optimizer))
            guards, reads = unpack(self.guards, References(names))
            proof = Proof(frame, guards, reads)
            manager = proof.check(self.description, builtins, suffix)
            references = References(names, proof.fingerprinter.code)
            result, reports = unpack(self.result, references), unpack(self.reports, references)
            result.code = result.code and lines.moved(result.code, self.lines, frame.code)
            held = [list(map(proof.sources.value, sources)) for sources in result.held]
            linked = result.link(frame, backends.load(frame, self.graphs, held))
            read_by_guards = (names[name] for name in (*self.modules, *self.weak_references))
            new_globals = {name: frame.globals[name] for name in read_by_guards}
        new_globals |= {names[name]: value for name, value in linked.items()}
        return LoadedFrame(result, reports, proof, manager, new_globals, optimizers)

    def _describe(self, frame: Frame, trace: Trace, reads: Reads) -> Proof:
        with self._installing(frame) as (names, builtins, suffix, _):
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
    def _installing(self, frame: Frame) -> Iterator[tuple[dict[str, str], str, str, _Optimizers]]:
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
            uses = unpack(self.optimizers, References(names))
            optimizers = [(use, _optimizer_at(use.source, frame)) for use in uses]
            for name, number in self.weak_references.items():
                frame.globals[names[name]] = weakref.ref(optimizers[number][1])
            yield names, builtins, suffix, optimizers
        finally:
            for name in (*self.modules, *self.weak_references):
                frame.globals.pop(names[name], None)


@dataclasses.dataclass
class LoadedFrame:
    result: Result
    reports: Reports
    proof: Proof
    guards: Any
    globals: dict[str, object]
    optimizers: _Optimizers

    def install(self, frame: Frame) -> Any:
        self.reports.repeat()
        outcome = self.result.install(frame, self.proof.sources, self.guards, self.globals)
        for use, optimizer in self.optimizers:
            use.mark_static(optimizer)
        return outcome


def _optimizer_at(source: Any, frame: Frame) -> Any:
    try:
        optimizer = Sources(frame, Fingerprinter(), {}).value(source)
    except Exception:
        optimizer = None
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise MismatchError(f"{internals.source_name(source)} is no optimizer")
    return optimizer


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
    # Dynamo makes some globals once for all frames, and a reader may not have run the one before.
    traced = [frame.code, *(each for each, _ in trace.inlined.values())]
    words = (reads_of(inner).words for each in traced for inner in with_inner_code(each))
    of_job = frame.names_before & set().union(*words)
    for name in used:
        is_accounted_for = name in output.installed_globals or name in output.import_sources
        if not is_accounted_for and name not in of_job and name in frame.globals:
            raise UncheckableError(f"Dynamo has made the global {name} for it")
    guarded = {
        getattr(root_of(guard.originating_source), "global_name", "") for guard in trace.guards
    }
    names = [output.name_of_builtins_dict_key_in_fglobals, *used, *sorted(guarded)]
    return {name: frame.globals.get(name) for name in names if name in output.installed_globals}


def _skipped_code(trace: Trace, code: Any, called: Iterable[object]) -> list[types.CodeType]:
    """Of what Dynamo has decided never to trace, the code that it has made for this frame."""
    inner = with_inner_code(code) if code else ()
    made = {id(each.code if isinstance(each, Resumption) else each) for each in (*inner, *called)}
    return [each for key, each in trace.skipped.items() if key in made]


def _called_global(name: str, value: Any, frame: Frame, trace: Trace) -> object:
    if name.startswith("__compiled_fn"):
        return Backend.of(value, [each.function for each in trace.compiled])
    made = {*trace.resumptions, *trace.skipped}
    is_builtin = type(value) is types.BuiltinFunctionType and value.__module__ == "builtins"
    if is_builtin or id(value) in made:
        return value
    if type(value) is types.FunctionType:
        held = inspect.getclosurevars(value).nonlocals if value.__name__ == "_make_fn" else {}
        code, namespace = held.get("code", value.__code__), held.get("f_globals", value.__globals__)
        module = None if namespace is frame.globals else module_of(namespace)
        if id(code) in made and (module or namespace is frame.globals):
            return Resumption(code, module, takes_closure=bool(held))
    raise UncheckableError(f"Dynamo has put a {type(value).__name__} into the global {_stem(name)}")
