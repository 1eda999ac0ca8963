"""All the state of an object, whether Python code or native code keeps it."""

import collections
import contextlib
import copyreg
import enum
import functools
import gc
import itertools
import sys
import types
import warnings
from typing import Any

MISSING = "<missing>"
HEAP_TYPE = 1 << 9  # A flag of the classes that can be changed.
_NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


class UncheckableError(Exception):
    """A value depends on something that another process could not compare."""


def state_of(value: Any) -> list[object]:
    """Raises UncheckableError if a part of it is out of reach, as in an open file."""
    cls: Any = type(value)
    if issubclass(cls, enum.Enum):
        return [value.name, value.value]
    slots = [_slot(member, value) for member in _slots_of(cls)]
    # Asking for the attributes may create their dict, which the native state can show.
    return [_attributes(value) or None, slots, *_native_state(value, native_base(cls))]


def memoized_results(cached: Any) -> list[object]:
    """What a function under `functools.lru_cache` has remembered, in pairs with its arguments.

    A result of None is left out: such a function is called for its effect, as to warn only once.
    """
    held = gc.get_referents(cached)
    table = [each for each in held if type(each) is dict and each is not vars(cached)][-1]
    if cached.cache_parameters()["maxsize"] is not None:
        # The table then leads to nodes of a list, which show the collector a key and its result.
        following = {id(key): result for key, result in itertools.pairwise(held)}
        table = {key: following[id(key)] for key in table}
    return [(key, result) for key, result in table.items() if result is not None]


def _native_state(value: Any, base: Any) -> list[object]:
    if base is object:
        return []
    if issubclass(base, dict | types.MappingProxyType):
        default = [value.default_factory] if base is collections.defaultdict else []
        return [*default, *(each for pair in list(base.items(value)) for each in pair)]
    if issubclass(base, (list, tuple, collections.deque, *_DICT_VIEWS)):
        return list(base.__iter__(value))
    if issubclass(base, set | frozenset):
        return [set(base.__iter__(value))]
    if any(value is each for each in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)):
        return []  # Nothing can be read from them.
    return _pickled_state(value)


def _pickled_state(value: Any) -> list[object]:
    reduce: Any = copyreg.dispatch_table.get(type(value))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        raise UncheckableError(f"it reads a {name}, whose state cannot be compared") from None
    if isinstance(reduced, str):  # The name of a global.
        return [reduced]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


@functools.lru_cache(maxsize=1024)
def native_base(cls: type) -> type:
    """The nearest class that was not written in Python."""

    def is_native(each: type) -> bool:
        methods = (member for member in vars(each).values() if type(member) in _NATIVE_METHODS)
        return not each.__flags__ & HEAP_TYPE or any(x.__objclass__ is each for x in methods)

    return next(filter(is_native, cls.__mro__))


@functools.lru_cache(maxsize=1024)
def _slots_of(cls: type) -> list[object]:
    declaring = (vars(base) for base in cls.__mro__ if "__slots__" in vars(base))
    members = (each for namespace in declaring for each in namespace.values())
    return [each for each in members if type(each) is types.MemberDescriptorType]


def _attributes(instance: object) -> object:
    with contextlib.suppress(AttributeError):  # Not `vars`, which may run the class's own code.
        return object.__getattribute__(instance, "__dict__")
    return None


def _slot(member: Any, instance: object) -> object:
    with contextlib.suppress(AttributeError):
        return member.__get__(instance)
    return MISSING
