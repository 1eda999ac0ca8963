"""What a piece of Python code names outside itself."""

import builtins
import dataclasses
import dis
import functools
import hashlib
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any, TypeVar

from kerncache._dependencies.instances import MISSING

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Reads:
    # Each is a global's name and the attributes that are taken of it at once, as in `np.math.pi`.
    globals: tuple[tuple[str, ...], ...]
    # Import statements, as (module, level).
    imports: tuple[tuple[str, int], ...]
    # All names and strings, any of which may be an attribute or a key.
    words: frozenset[str]


def _cached(function: Callable[[CodeType], _T]) -> Callable[[CodeType], _T]:
    """By id, since code with a list among its constants has no hash.

    It keeps no code alive: Dynamo cleans up after its own when that is freed.
    """
    results: dict[int, tuple[object, _T]] = {}

    def cached(code: CodeType) -> _T:
        if (key := id(code)) not in results:
            # The callback runs no Python, which Dynamo might trace.
            reference = weakref.ref(code, functools.partial(results.pop, key))
            results[key] = reference, function(code)
        return results[key][1]

    return cached


@_cached
def code_digest(code: CodeType) -> str:
    """Leaves out the code's name, file and lines."""
    constants = [code_digest(x) if type(x) is CodeType else x for x in code.co_consts]
    constants = [sorted(map(ascii, x)) if type(x) is frozenset else x for x in constants]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    instructions = code.co_code, getattr(code, "co_exceptiontable", b"")
    digest = hashlib.sha256(ascii([instructions, constants, arguments, names]).encode()).hexdigest()
    return digest[:16]


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


@_cached
def reads_of(code: CodeType) -> Reads:
    """Leaves out the functions that are defined inside."""
    paths: list[list[str]] = []
    imports = []
    previous: list[Any] = []
    in_path = False
    for step in dis.get_instructions(code):
        if step.opname == "EXTENDED_ARG":
            continue
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            paths.append([step.argval])
            in_path = True
        elif in_path and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1].append(step.argval)
        else:
            in_path = False
            if step.opname == "IMPORT_NAME":  # After its level and its list of names.
                imports.append((step.argval, previous[-2]))
        previous.append(step.argval)
    strings = (constant for constant in code.co_consts if isinstance(constant, str))
    return Reads(
        tuple(dict.fromkeys(map(tuple, paths))),
        tuple(imports),
        frozenset(word for word in (*code.co_names, *strings) if word.isidentifier()),
    )


def resolve(namespace: Mapping[str, Any], path: Sequence[str]) -> tuple[tuple[str, ...], object]:
    """Follows a global's attributes as long as that runs none of the user's code.

    Returns the part of the path that it followed, and what is there.
    """
    value = namespace.get(path[0], vars(builtins).get(path[0], MISSING))
    for length, name in enumerate(path[1:], start=1):
        if issubclass(type(value), ModuleType):
            value = getattr(value, name, MISSING)
            continue
        found = inspect.getattr_static(value, name, MISSING)
        if found is MISSING or hasattr(type(found), "__get__"):
            return tuple(path[:length]), value
        value = found
    return tuple(path), value
