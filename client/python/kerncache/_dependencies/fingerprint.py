"""Digests of live Python objects, equal in two processes whose objects would behave the same.

A function counts by its code, defaults and closure, but not by its file or line. The globals that
it reads are facts of their own.
"""

import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import hashlib
import inspect
import os
import re
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kerncache._dependencies.bytecode import is_users, module_of, reads_of, with_inner_code

# The parts that decide how an object behaves, by the full name of its class or of a base. Tools add
# their own classes. Names spare importing a package that the job does not use.
PARTS_BY_CLASS: dict[str, Callable[[Any], object]] = {
    "argparse.Namespace": vars,
    "logging.Logger": lambda logger: None,
    "numpy.ndarray": lambda array: [str(array.dtype), array.shape, array.tobytes()],
    "types.SimpleNamespace": vars,
}

MISSING = "<missing>"
_MAX_OBJECTS = 200_000
_ATOMS = (type(None), bool, int, float, complex, str, bytes)
ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_CLASS_BOOKKEEPING = {
    "__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__static_attributes__",
    "__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__",
    "__slotnames__", "_abc_impl",
}  # fmt: skip


class UncheckableError(Exception):
    """A value depends on something that another process could not compare."""


@dataclasses.dataclass(frozen=True)
class NeverRun:
    """Marks a function whose effect is had without running it, so that no watch would see it."""

    function: object


class Fingerprinter:
    """Makes digests, and keeps what it has met on the way."""

    def __init__(self) -> None:
        # Users' functions, in the order in which they were met, and those of them never run.
        self.functions: dict[types.FunctionType, None] = {}
        self.never_run: dict[types.FunctionType, None] = {}
        # Users' modules that were met as values, so that any attribute may have been read.
        self.modules: dict[str, None] = {}
        self.reads_environment = False
        self._known: dict[int, tuple[object, bytes]] = {}
        self.in_never_run = False

    @contextlib.contextmanager
    def as_never_run(self) -> Iterator[None]:
        outer, self.in_never_run = self.in_never_run, True
        try:
            yield
        finally:
            self.in_never_run = outer

    def digest(self, value: object) -> str:
        self._known.clear()
        try:
            return self._digest(value).hex()[:16]
        except RecursionError:
            raise UncheckableError("it reads an object that is nested too deeply") from None
        finally:
            self._known.clear()

    def _digest(self, value: object) -> bytes:
        if type(value) in _ATOMS:
            text = value if isinstance(value, bytes) else ascii(value).encode()
            return hashlib.sha256(type(value).__name__.encode() + text).digest()
        if known := self._known.get(id(value)):
            return known[1]
        if len(self._known) > _MAX_OBJECTS:
            raise UncheckableError(f"it reads more than {_MAX_OBJECTS} objects")
        # Holding the object keeps its id from being used again.
        self._known[id(value)] = value, b"an object that contains this one"
        result = hashlib.sha256(b"".join(self._digests_of_parts(value))).digest()
        self._known[id(value)] = value, result
        return result

    def _digests_of_parts(self, value: Any) -> Iterable[bytes]:
        cls = type(value)
        if cls is NeverRun:
            with self.as_never_run():
                return [self._digest(value.function)]
        if cls in (set, frozenset):
            return [b"set", *sorted(map(self._digest, value))]
        if cls in (list, tuple):
            return [cls.__name__.encode(), *map(self._digest, list(value))]
        label = cls if is_users(cls.__module__) else cls.__qualname__
        return map(self._digest, [label, *self._parts(value)])

    def _parts(self, value: Any) -> list[object]:
        cls = type(value)
        if value is os.environ or value is os.getenv:
            self.reads_environment = True
            return []
        if value is sys.modules:
            return []
        for base in cls.__mro__:
            if parts := PARTS_BY_CLASS.get(f"{base.__module__}.{base.__qualname__}"):
                return [parts(value)]
        if cls is types.FunctionType:
            return self._function_parts(value)
        if issubclass(cls, types.ModuleType):
            if is_users(value.__name__):
                self.modules[value.__name__] = None
            return [value.__name__]
        if issubclass(cls, type):
            return _class_parts(value)
        return _wrapper_parts(value) or _instance_parts(value)

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        closure = [_contents(cell) for cell in function.__closure__ or ()]
        module = function.__globals__.get("__name__")
        if module and not is_users(module):
            # A decorator of Python's or torch's. Its flags and containers are its own bookkeeping.
            held = [each for each in closure if not isinstance(each, bool | dict | list | set)]
            return [module, function.__qualname__, held]
        self.functions[function] = None
        if self.in_never_run:
            self.never_run[function] = None
        parts = [module, function.__code__, function.__defaults__, function.__kwdefaults__, closure]
        attributes = {k: v for k, v in vars(function).items() if not k.startswith("__")}
        if module_of(function.__globals__) is None:  # Its globals have no name but through it.
            for code in with_inner_code(function.__code__):
                parts += [resolve(function.__globals__, path) for path in reads_of(code).globals]
        return [*parts, attributes]


def resolve(namespace: Mapping[str, Any], path: Sequence[str]) -> tuple[tuple[str, ...], object]:
    """Follows a global's attributes as long as that runs none of the user's code.

    Returns the part of the path that it followed, and what is there.
    """
    value = namespace.get(path[0], MISSING)
    for length, name in enumerate(path[1:], start=1):
        if issubclass(type(value), types.ModuleType):
            value = getattr(value, name, MISSING)
            continue
        found = inspect.getattr_static(value, name, MISSING)
        if found is MISSING or hasattr(type(found), "__get__"):
            return tuple(path[:length]), value
        value = found
    return tuple(path), value


def _contents(cell: types.CellType) -> object:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return MISSING


def _class_parts(cls: type) -> list[object]:
    if not is_users(cls.__module__):
        # One that torch has made for an operator holds the user's formulas in its static methods.
        is_named = hasattr(sys.modules.get(cls.__module__), cls.__name__)
        held = (
            [] if is_named else [each for each in vars(cls).values() if type(each) is staticmethod]
        )
        return [cls.__module__, cls.__qualname__, held]
    members = {name: each for name, each in vars(cls).items() if name not in _CLASS_BOOKKEEPING}
    return [cls.__qualname__, cls.__bases__, members]


def _wrapper_parts(value: Any) -> list[object]:
    """Returns nothing unless it is one of Python's holders of code or of another object."""
    match value:
        case types.CodeType():
            arguments = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            handlers = getattr(value, "co_exceptiontable", b"")
            return [value.co_code, value.co_consts, value.co_flags, arguments, names, handlers]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case types.BuiltinFunctionType():
            return [value.__module__, value.__name__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget, value.fset]
        case functools.partial() | functools.partialmethod():
            return [value.func, value.args, value.keywords]
        case functools.cached_property():
            return [value.func]
        case functools._lru_cache_wrapper():
            return [NeverRun(value.__wrapped__)]
        case contextvars.ContextVar():
            return [value.get(MISSING)]
        case weakref.ref():
            return [value()]
    return []


def _instance_parts(value: Any) -> list[object]:
    cls: Any = type(value)
    if isinstance(value, enum.Enum):
        return [value.name, value.value]
    parts: list[object] = []
    if isinstance(value, collections.defaultdict):
        parts.append(value.default_factory)
    if isinstance(value, dict | types.MappingProxyType):
        parts.append(list(value.items()))
    elif isinstance(value, list | tuple | collections.deque):
        parts.append(list(value))
    elif isinstance(value, set | frozenset):
        parts.append(set(value))
    elif library := next((c for c in cls.__mro__[:-1] if not is_users(c.__module__)), None):
        parts.append(ADDRESS.sub("", library.__repr__(value)) if _has_repr(library) else None)
    if is_users(cls.__module__) or dataclasses.is_dataclass(cls):
        slots = [each for base in cls.__mro__ for each in vars(base).values() if _is_slot(each)]
        parts += [getattr(value, "__dict__", None), [_slot(each, value) for each in slots]]
    return parts


def _has_repr(cls: Any) -> bool:
    return cls.__repr__ is not object.__repr__


def _is_slot(member: object) -> bool:
    return isinstance(member, types.MemberDescriptorType)


def _slot(member: Any, instance: object) -> object:
    with contextlib.suppress(AttributeError):
        return member.__get__(instance)
    return MISSING
