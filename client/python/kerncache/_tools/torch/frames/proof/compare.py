"""Decides whether tracing a live frame would give what it gave a stored one."""

import abc
import builtins
import dataclasses
import importlib
import importlib.util
import itertools
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from kerncache._dependencies import bytecode, origin
from kerncache._dependencies.bytecode import code_digest
from kerncache._dependencies.fingerprint import ATOMS, Fingerprinter
from kerncache._dependencies.instances import MISSING, UncheckableError
from kerncache._dependencies.origin import module_of
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.proof.guards import Guards, kind_of
from kerncache._tools.torch.frames.proof.sources import Sources
from kerncache._tools.torch.frames.trace import Trace

# Dynamo reads these of a class by itself.
_ALWAYS_READ = ("_fields", "_field_defaults", "__match_args__", "_dynamo_marked_static")


class MismatchError(Exception):
    """A stored frame does not suit."""


@dataclasses.dataclass
class Reads:
    """What tracing has read besides its guards' sources."""

    words: list[str]
    # Each is a module and a name. A module of None is the frame's own.
    globals: list[tuple[str | None, str]]
    # Inlined functions that nothing else leads to, as a module and a qualified name.
    functions: list[tuple[str, str]]
    # Packages that the code would import, and that were not loaded.
    packages: list[str]
    questions: list[tuple[Any, ...]]
    # Each is a source and any kind of guard. They are only described, since Dynamo builds none.
    dropped_guards: list[tuple[Any, str]]

    @classmethod
    def of(cls, frame: Frame, trace: Trace) -> "Reads":
        words: set[str] = set()
        names: dict[tuple[str | None, str], None] = {}
        packages: set[str] = set()
        for code, namespace in [(frame.code, frame.globals), *trace.inlined.values()]:
            reads = bytecode.reads_of(code)
            words |= reads.words
            module = None if namespace is frame.globals else module_of(namespace)
            can_be_found = module or namespace is frame.globals
            if can_be_found and origin.is_users(namespace.get("__name__")):
                # Dynamo's own globals have dunder names.
                used = (path[0] for path in reads.globals if not path[0].startswith("__"))
                names |= dict.fromkeys((module, name) for name in used)
                packages |= {name.partition(".")[0] for name, level in reads.imports if not level}
        absent = sorted(packages - sys.modules.keys())
        dropped = {(each.originating_source, kind_of(each)): None for each in trace.dropped_guards}
        guarded = {each.originating_source for each in [*trace.guards, *trace.dropped_guards]}
        dropped |= {(source, ""): None for source in trace.callables if source not in guarded}
        return cls(sorted(words), list(names), [], absent, trace.questions, list(dropped))

    def describe(self, frame: Frame, fingerprinter: Fingerprinter) -> Iterator[tuple[str, object]]:
        for module, name in self.globals:
            namespace = vars(importlib.import_module(module)) if module else frame.globals
            value = namespace.get(name, MISSING)
            # Dynamo guards the data that it has read, but not a builtin, nor that none is shadowed.
            is_data = type(value) in (*ATOMS, tuple, list, dict, set) and value is not MISSING
            if value is MISSING:
                value = vars(builtins).get(name, MISSING)
            yield f"the global {name}", "data" if is_data else fingerprinter.describe(value)
        yield "what is registered with an abstract class", _virtual_subclasses(fingerprinter)
        for package in self.packages:
            yield f"the package {package}", importlib.util.find_spec(package) is None
        for function, args, kwargs in self.questions:
            call = f"{function.__name__}({', '.join(map(repr, args))})"
            yield f"what {call} returns", _ask(function, args, kwargs)
        for module, name in self.functions:
            yield f"the function {module}.{name}", fingerprinter.describe(_find(module, name))

    def cover_inlined_code(self, trace: Trace, fingerprinter: Fingerprinter) -> Iterator[object]:
        """Adds the functions that the description so far lacks, and yields the rest of it."""
        for code, namespace in trace.inlined.values():
            if origin.is_toolchain(namespace) or code_digest(code) in fingerprinter.code:
                continue
            module, name = module_of(namespace), _outermost_name(code)
            if module:
                self.functions.append((module, name))
                yield fingerprinter.describe(_find(module, name))
            if code_digest(code) not in fingerprinter.code and id(code) in trace.inlined_at_last:
                raise UncheckableError(f"it calls {name}, which another process could not find")


def _how_dynamo_treats(function: Any) -> object:
    rules = internals.trace_rules()
    return rules.is_callable_allowed(function), rules.is_callable_disallowed(function)


def _virtual_subclasses(met: Fingerprinter) -> list[list[int]]:
    """`register` changes neither of the two classes that it relates."""
    registries = [each for each in met.classes if type(each) is abc.ABCMeta]
    return [[n for n, each in enumerate(met.classes) if issubclass(each, of)] for of in registries]


def _outermost_name(code: CodeType) -> str:
    return str(getattr(code, "co_qualname", code.co_name)).partition(".<locals>")[0]


def _find(module: str, name: str) -> object:
    found: object = importlib.import_module(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part, MISSING)
    return found


def _ask(function: Any, args: list[Any], kwargs: dict[str, Any]) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return Fingerprinter().digest(function(*args, **kwargs))
        except Exception as error:
            return type(error).__name__


@dataclasses.dataclass
class Description:
    """Equal for two frames only if tracing them gives the same."""

    objects: list[object]
    guards: list[str]


class Proof:
    """Compares stored guards with a live frame. Dynamo's own globals must be installed first."""

    def __init__(
        self,
        frame: Frame,
        guards: Guards,
        reads: Reads,
        earlier_marks: Mapping[int, str | None] | None = None,
    ) -> None:
        self.fingerprinter = Fingerprinter([*reads.words, *_ALWAYS_READ], _how_dynamo_treats)
        self.sources = Sources(frame, self.fingerprinter, earlier_marks or {})
        self._frame = frame
        self._guards = guards
        self._reads = reads

    def describe_objects(self) -> Iterator[tuple[Any, object]]:
        yield "the frame's code", self.fingerprinter.describe(self._frame.code)
        yield from self.sources.describe(self._guards, self._reads.dropped_guards)
        yield from self._reads.describe(self._frame, self.fingerprinter)

    def build_guards(self, builtins_name: str, suffix: str) -> tuple[Any, list[str]]:
        """`suffix` is what this process has added to the names of Dynamo's globals."""
        manager, lines = self._guards.build(self._frame, builtins_name, self.fingerprinter)
        if not manager.check(self._frame.locals):
            failed = manager.check_verbose(self._frame.locals).verbose_code_parts
            subject = " ".join(failed).partition("  #")[0].partition(" == ")[0]
            raise MismatchError(f"a guard fails: {subject}")
        return manager, sorted(line.replace(suffix, "") for line in lines)

    def check(self, expected: Description, builtins_name: str, suffix: str) -> Any:
        """Returns the guard manager, which serves the rest of the run as after a real trace."""
        try:
            with internals.C.DisableTorchFunction():
                _compare_objects(self.describe_objects(), expected.objects)
            manager, lines = self.build_guards(builtins_name, suffix)
        except MismatchError:
            raise
        except Exception as error:
            raise MismatchError(f"what it read is gone: {type(error).__name__}: {error}") from None
        if lines != expected.guards:
            line = min(set(lines) ^ set(expected.guards), key=len, default="")
            raise MismatchError(f"{line.partition(': ')[0] or 'the global state'} differs")
        return manager


def _compare_objects(found: Iterable[tuple[Any, object]], expected: list[object]) -> None:
    for pair, wanted in itertools.zip_longest(found, expected):
        subject, description = pair or ("the number of objects", None)
        if description != wanted:
            name = subject if isinstance(subject, str) else internals.source_name(subject)
            raise MismatchError(f"{name} differs")
