"""What a piece of Python code names outside itself."""

import builtins
import dataclasses
import dis
import functools
import hashlib
import inspect
import marshal
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from types import CodeType, ModuleType
from typing import Any, TypeVar

from kerncache._dependencies.instances import MISSING

_T = TypeVar("_T")

_GLOBAL, _ATTRIBUTE, _IMPORT = "global", "attribute", "import"
_USES_OF_NAMES = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME"], _GLOBAL),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD"], _ATTRIBUTE),
    "IMPORT_NAME": _IMPORT,
}
# The attribute of code that each of these words shows.
_NAME_AND_PLACE = {
    **{name: name for name in ("co_name", "co_qualname", "co_filename", "co_firstlineno")},
    **dict.fromkeys(["co_linetable", "co_lnotab"], "co_linetable"),
}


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
    """Leaves out the code's name, file and lines. The names of its inner functions count."""
    constants = [
        (getattr(x, "co_qualname", x.co_name), code_digest(x)) if type(x) is CodeType else x
        for x in code.co_consts
    ]
    constants = [sorted(map(ascii, x)) if type(x) is frozenset else x for x in constants]
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    instructions = code.co_code, getattr(code, "co_exceptiontable", b"")
    # Later versions of the format depend on which strings are the same object.
    shape = marshal.dumps((instructions, arguments, names), 2)
    return hashlib.sha256(shape + ascii(constants).encode()).hexdigest()[:16]


def name_and_place(code: CodeType, words: Set[str]) -> list[object]:
    """What `code_digest` leaves out, as far as one of the words may read it."""
    attributes = sorted({_NAME_AND_PLACE[word] for word in _NAME_AND_PLACE.keys() & words})
    return [getattr(each, name, None) for name in attributes for each in with_inner_code(code)]


def with_inner_code(code: CodeType) -> list[CodeType]:
    found = [code]
    for constant in code.co_consts:
        if type(constant) is CodeType:
            found += with_inner_code(constant)
    return found


@_cached
def reads_of(code: CodeType) -> Reads:
    """Leaves out the functions that are defined inside."""
    paths: list[list[str]] = []
    imports = []
    steps, opcodes, in_path = list(_instructions(code)), _opcodes_with_names(), False
    for index, (opcode, argument) in enumerate(steps):
        if opcode not in opcodes:
            in_path = False
            continue
        use, flag_bits = opcodes[opcode]
        name = code.co_names[argument >> flag_bits]
        if use == _GLOBAL:
            paths.append([name])
        elif use == _IMPORT:  # After its level and its list of names.
            load, level = steps[index - 2]
            imports.append((name, code.co_consts[level] if load in dis.hasconst else level))
        elif in_path:
            paths[-1].append(name)
        in_path = use == _GLOBAL or (in_path and use == _ATTRIBUTE)
    strings = (constant for constant in code.co_consts if isinstance(constant, str))
    return Reads(
        tuple(dict.fromkeys(map(tuple, paths))),
        tuple(imports),
        frozenset(word for word in (*code.co_names, *strings) if word.isidentifier()),
    )


def _instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Opcodes and their arguments, many times as quickly as `dis` gives them."""
    padding, high = dis.opmap.get("CACHE"), 0
    for opcode, low in zip(code.co_code[::2], code.co_code[1::2], strict=True):
        if opcode == dis.EXTENDED_ARG:
            high = (high | low) << 8
        elif opcode != padding:
            yield opcode, high | low
            high = 0


@functools.cache
def _opcodes_with_names() -> dict[int, tuple[str, int]]:
    """Each with the bits of flags that this release of Python puts below the name's index."""
    sample = compile("first, a\nimport b\nlambda: (first, c.d.e())", "sample", "exec")
    return {
        step.opcode: (use, (step.arg or 0).bit_length() - index.bit_length())
        for code in with_inner_code(sample)
        for step in dis.get_instructions(code)
        if (use := _USES_OF_NAMES.get(step.opname)) and (index := code.co_names.index(step.argval))
    }


def resolve(namespace: Mapping[str, Any], path: Sequence[str]) -> tuple[tuple[str, ...], object]:
    """Follows a global's attributes as long as that runs none of the user's code.

    Returns the part of the path that it followed, and what is there.
    """
    value = namespace.get(path[0], vars(builtins).get(path[0], MISSING))
    for length, name in enumerate(path[1:], start=1):
        if issubclass(type(value), ModuleType):
            value = _attribute_of(value, name)
            continue
        found = inspect.getattr_static(value, name, MISSING)
        if found is MISSING or hasattr(type(found), "__get__"):
            return tuple(path[:length]), value
        value = found
    return tuple(path), value


def _attribute_of(module: ModuleType, name: str) -> object:
    if type(module) is not ModuleType or name in vars(module) or "__getattr__" not in vars(module):
        return getattr(module, name, MISSING)
    with warnings.catch_warnings():  # A deprecated name is no news when it is only compared.
        warnings.simplefilter("ignore")
        return getattr(module, name, MISSING)
