"""What a piece of Python code names outside itself."""

import builtins
import dataclasses
import dis
import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

from kerncache._dependencies.instances import MISSING

# By id, since code with a list among its constants has no hash. Each keeps its code alive.
_digests: dict[int, tuple[CodeType, str]] = {}
_reads: dict[int, tuple[CodeType, "Reads"]] = {}


@dataclasses.dataclass(frozen=True)
class Reads:
    # Each is a global's name and the attributes that are taken of it at once, as in `np.math.pi`.
    globals: tuple[tuple[str, ...], ...]
    # Import statements, as (module, level).
    imports: tuple[tuple[str, int], ...]
    # All names and strings, any of which may be an attribute or a key.
    words: frozenset[str]


def code_digest(code: CodeType) -> str:
    """Leaves out the code's name, file and lines."""
    if known := _digests.get(id(code)):
        return known[1]
    constants = [code_digest(x) if type(x) is CodeType else x for x in code.co_consts]
    constants = [sorted(map(ascii, x)) if type(x) is frozenset else x for x in constants]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    instructions = code.co_code, getattr(code, "co_exceptiontable", b"")
    digest = hashlib.sha256(ascii([instructions, constants, arguments, names]).encode()).hexdigest()
    return _digests.setdefault(id(code), (code, digest[:16]))[1]


def with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner_code(constant)


def reads_of(code: CodeType) -> Reads:
    """Leaves out the functions that are defined inside."""
    if id(code) not in _reads:
        _reads[id(code)] = code, _find_reads(code)
    return _reads[id(code)][1]


def _find_reads(code: CodeType) -> Reads:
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
