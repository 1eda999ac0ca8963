"""Digests of live Python objects, equal in two processes whose objects would behave the same.

A function counts by its code, defaults and closure, but not by its file or line. The globals that
it reads are facts of their own.
"""

import abc
import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import hashlib
import itertools
import os
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kerncache._dependencies import bytecode, origin, reads
from kerncache._dependencies.bytecode import code_digest, resolve, with_inner_code
from kerncache._dependencies.instances import (
    HEAP_TYPE,
    MISSING,
    UncheckableError,
    memoized_results,
    state_of,
)
from kerncache._dependencies.origin import is_users

# For classes whose instances hold bookkeeping, or hide their state: the parts that decide how one
# behaves, by the full name of its class or of a base. Tools add their own classes. Names spare
# importing a package that the job does not use.
PARTS_BY_CLASS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(["_thread.lock", "_thread.RLock"], lambda lock: None),
    **dict.fromkeys(["pathlib.PurePath", "pathlib._local.PurePath"], os.fspath),
    "_thread._local": vars,
    "itertools.count": repr,
    "logging.Logger": lambda logger: logger.getEffectiveLevel(),
    "sympy.core.basic.Basic": lambda expression: expression._hashable_content(),
}

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(...)})
ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_MAX_OBJECTS = 200_000
_SPELLED = ATOMS - {bytes}
_DECORATORS_BOOKKEEPING = bool, dict, list, set
_CLASS_BOOKKEEPING = {
    "__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__static_attributes__",
    "__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__",
    "__slotnames__", "_abc_impl",
}  # fmt: skip
_DESCRIPTORS = (
    types.MethodDescriptorType, types.ClassMethodDescriptorType, types.WrapperDescriptorType,
    types.GetSetDescriptorType, types.MemberDescriptorType,
)  # fmt: skip
_NATIVE_CODE = (types.BuiltinFunctionType, types.MethodWrapperType, *_DESCRIPTORS)
_CODE = (
    type, types.FunctionType, types.ModuleType, types.CodeType, types.MethodType, property,
    staticmethod, classmethod, functools.partialmethod, functools.cached_property,
    functools._lru_cache_wrapper,
)  # fmt: skip
# Python's holders of code, or of another object.
_HOLDERS: dict[type, Callable[[Any], list[object]]] = {
    types.MethodType: lambda method: [method.__func__, method.__self__],
    types.BuiltinFunctionType: lambda each: [each.__module__, each.__name__, _owner(each)],
    types.MethodWrapperType: lambda each: [each.__name__, each.__self__],
    **dict.fromkeys(_DESCRIPTORS, lambda each: [each.__objclass__.__qualname__, each.__name__]),
    staticmethod: lambda method: [method.__func__],
    classmethod: lambda method: [method.__func__],
    property: lambda each: [each.fget, each.fset, each.fdel],
    functools.partial: lambda call: [call.func, call.args, call.keywords],
    functools.partialmethod: lambda call: [call.func, call.args, call.keywords],
    functools.cached_property: lambda each: [each.func],
    functools._lru_cache_wrapper: lambda cached: [cached.__wrapped__],
    contextvars.ContextVar: lambda variable: [variable.get(MISSING)],
    weakref.ref: lambda reference: [reference()],
}


@dataclasses.dataclass(frozen=True)
class NeverRun:
    """Marks a function whose effect is had without running it, so that no watch would see it."""

    function: object


class _Unordered(list[object]):
    """Like a set, for members that have no hash."""


_SETS = frozenset({set, frozenset, _Unordered})
_COLLECTIONS = _SETS | {list, tuple}


class Fingerprinter:
    """Describes objects wholly, and keeps what it has met on the way.

    Given the `words` in some traced code, it describes only what a tracer takes for constant: code,
    constants, containers, and the attributes of classes that the words name. Any other object then
    counts by its class's name, and `marks` gives what else the tracer knows of a user's function.
    `parts_by_class` takes precedence over PARTS_BY_CLASS.
    """

    def __init__(
        self,
        words: Iterable[str] | None = None,
        marks: Callable[[Any], object] = lambda _: None,
        parts_by_class: dict[str, Callable[[Any], object]] | None = None,
    ) -> None:
        self._is_whole, self.words, self._marks = words is None, set(words or ()), marks
        self._parts_by_class = PARTS_BY_CLASS | parts_by_class if parts_by_class else PARTS_BY_CLASS
        # The code of users' functions, by id. Those that no watch would see run are listed too.
        self.users_code: dict[int, types.CodeType] = {}
        self.never_run: dict[types.FunctionType, None] = {}
        # Users' modules that were met as values, so that any attribute may have been read.
        self.modules: dict[str, None] = {}
        self.classes: dict[type, str] = {}
        self.code: dict[str, types.CodeType] = {}  # By digest. Only `words` fill it.
        # Names that the described code may look up, should it read the environment unwatched.
        self.strings: set[str] = set()
        self.reads_environment = self.in_never_run = False
        self._known: dict[int, tuple[object, str]] = {}

    @contextlib.contextmanager
    def as_never_run(self) -> Iterator[None]:
        outer, self.in_never_run = self.in_never_run, True
        try:
            yield
        finally:
            self.in_never_run = outer

    def digest(self, value: object) -> str:
        try:
            described = self.describe(value)
            return (_hash([described]) if type(value) in _SPELLED else described)[:16]
        except RecursionError:
            raise UncheckableError("it reads an object that is nested too deeply") from None
        finally:
            if self._is_whole:  # The job may change its objects before the next call.
                self._known.clear()

    def describe(self, value: Any) -> str:
        """Unlike `digest`, shows a constant as it is."""
        cls = type(value)
        if cls in ATOMS:
            if cls is str and self.in_never_run:
                self.strings.add(value)
            return hashlib.sha256(value).hexdigest() if cls is bytes else ascii(value)
        if known := self._known.get(identity := id(value)):
            return known[1]
        if len(self._known) > _MAX_OBJECTS:
            raise UncheckableError(f"it reads more than {_MAX_OBJECTS} objects")
        # Holding the object keeps its id from being used again.
        self._known[identity] = value, "an object that contains this one"
        if cls is NeverRun:
            with self.as_never_run():
                parts = [self.describe(value.function)]
        else:
            parts, spelled = [], () if self.in_never_run else _SPELLED
            for each in self._parts(value):  # Most are constants, which are spared a call.
                parts.append(ascii(each) if type(each) in spelled else self.describe(each))
        result = _hash(sorted(parts) if cls in _SETS else parts)
        self._known[identity] = value, result
        return result

    def of_code(self, value: Any) -> str | None:
        """For a module, something that is called, or a class with its methods. Else None."""
        if not issubclass(type(value), type):
            return self.describe(value) if issubclass(type(value), _CODE + _NATIVE_CODE) else None
        if value not in self.classes:
            self.classes[value] = self.describe(value)  # For a part that leads back here.
            self.classes[value] = _hash([self.classes[value], *self._members_for_tracer(value)])
        return self.classes[value]

    def _parts(self, value: Any) -> Iterable[object]:
        cls = type(value)
        if cls is types.FunctionType:
            return self._function_parts(value)
        if cls in _COLLECTIONS:
            return [cls.__name__, *value]
        if cls is dict:
            return ["dict", *itertools.chain.from_iterable(list(value.items()))]
        if cls is types.CodeType:
            for each in () if self._is_whole else with_inner_code(value):
                self.code.setdefault(code_digest(each), each)
            return [code_digest(value), *bytecode.name_and_place(value, self.words)]
        if cls is type(os.environ) or value is sys.modules:
            self.reads_environment |= value is not sys.modules and self.in_never_run
            return [cls.__name__]
        if issubclass(cls, types.ModuleType):
            if is_users(value.__name__):
                self.modules[value.__name__] = None
            return ["module", value.__name__]
        if issubclass(cls, type):
            return self._class_parts(value) if self._is_whole else self._names(value)
        label = cls if is_users(cls.__module__) else f"{cls.__module__}.{cls.__qualname__}"
        has_state = self._is_whole or _is_constant(cls)
        for base in cls.__mro__:
            if holder := _HOLDERS.get(base):
                return [label, holder(value), _answers(value) if self._is_whole else None]
            parts = self._parts_by_class.get(f"{base.__module__}.{base.__qualname__}")
            if parts and has_state:
                return [label, parts(value)]
        return [label, *(state_of(value) if has_state else ())]

    def _names(self, value: Any) -> list[object]:
        texts = (getattr(value, each) for each in ("__name__", "__doc__") if each in self.words)
        return [value.__module__, value.__qualname__, *texts]

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        cells, module = function.__closure__, function.__globals__.get("__name__")
        closure = list(map(_contents, cells)) if cells else []
        self.reads_environment |= function is os.getenv and self.in_never_run
        if not self._is_whole:
            code = [module, function.__code__, function.__defaults__, function.__kwdefaults__]
            if origin.is_toolchain(function.__globals__):  # Its other cells are bookkeeping.
                inner = (each for each in closure if type(each) is types.FunctionType)
                return [*self._names(function), *code, *inner]
            marks = sorted(vars(function)), self._marks(function)
            return [*self._names(function), *code, closure, marks]
        if module and not is_users(module) and not origin.is_injected(function):
            if closure and not origin.is_standard_library(module):
                closure = [x for x in closure if not isinstance(x, _DECORATORS_BOOKKEEPING)]
            return [module, function.__qualname__, *closure]
        own = function.__code__
        if id(own) not in self.users_code:
            self.users_code |= {id(each): each for each in with_inner_code(own)}
        if self.in_never_run or not is_users(module):  # The watch goes by the module.
            self.never_run[function] = None
        defaults = function.__defaults__, function.__kwdefaults__
        parts = [module, code_digest(own), *defaults, closure or None]
        if origin.module_of(function.__globals__) is None:  # No fact could name its globals.
            for each in with_inner_code(own):
                paths = bytecode.reads_of(each).globals
                parts += [resolve(function.__globals__, path) for path in paths]
        if attributes := vars(function):
            attributes = {k: v for k, v in attributes.items() if not k.startswith("__")}
        return [*parts, attributes or None]

    def _class_parts(self, cls: type) -> list[object]:
        if not is_users(cls.__module__):
            # One that torch has made for an operator holds the user's formulas in static methods.
            is_named = hasattr(sys.modules.get(cls.__module__), cls.__name__)
            held = () if is_named else (x for x in vars(cls).values() if type(x) is staticmethod)
            return [cls.__module__, cls.__qualname__, *held]
        members = {
            name: each
            for name, each in vars(cls).items()
            # pydantic derives its schemas from the rest of the class, and puts addresses in them.
            if not (name in _CLASS_BOOKKEEPING or name.startswith("__pydantic_"))
        }
        return [cls.__qualname__, cls.__bases__, members]

    def _members_for_tracer(self, cls: Any) -> Iterator[str]:
        if not cls.__flags__ & HEAP_TYPE:
            return
        # ABC has no members, and the question whether a class is a subclass of it is a slow one.
        bases = (each for each in cls.__bases__ if each is not abc.ABC)
        yield from (str(self.of_code(each)) for each in (*bases, type(cls)))
        if issubclass(cls, enum.Enum):
            yield from map(self.describe, cls.__members__.values())
        for name, member in sorted(vars(cls).items()):
            is_read = name in self.words
            if is_read and is_users(cls.__module__):
                yield f"{name}={self.describe(member)}"
            elif issubclass(type(member), _CODE) and (is_read or not isinstance(member, type)):
                yield f"{name}={self.of_code(member)}"
            elif not name.startswith("_"):
                yield name


def _hash(parts: list[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:32]


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_constant(cls: type) -> bool:
    """Whether a tracer reads an instance whole, where it has no guard for it."""
    return (
        cls in (dict, collections.OrderedDict, types.MappingProxyType, re.Pattern, *_NATIVE_CODE)
        or issubclass(cls, tuple | enum.Enum)
        or getattr(vars(cls).get("__dataclass_params__"), "frozen", False)
        or (cls.__module__ == "torch" and cls.__name__ != "Tensor")  # Such as a dtype.
    )


def _owner(builtin: Any) -> object:
    """The object that a native method is bound to. pybind11 keeps a function's C++ there."""
    cls = type(builtin.__self__)
    is_native_code = cls.__name__ == "PyCapsule" or cls.__module__ == "pybind11_builtins"
    return None if is_native_code else builtin.__self__


def _answers(function: Any) -> object:
    """What a function returns without running any Python, so that no watch could tell."""
    if type(function) is functools._lru_cache_wrapper:
        return _Unordered(memoized_results(function)) if origin.users_code_in(function) else None
    return reads.answer_of(function) if type(function) is types.BuiltinFunctionType else None
