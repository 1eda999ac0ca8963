"""What a piece of Python code names outside itself, and whose code it is."""

import dataclasses
import dis
import functools
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

# The compilers and what they are built on. Their versions, or nothing, decide what they produce.
_TOOLCHAIN = {
    "filelock", "functorch", "grpc", "google", "jinja2", "kerncache", "mpmath", "networkx", "numpy",
    "optree", "pybind11_builtins", "sympy", "torch", "torchgen", "triton", "typing_extensions",
}  # fmt: skip
# vLLM's passes, whose globals are their state. Its plug-in puts their source in each graph's key.
_TOOLCHAIN_PARTS = ("vllm.compilation.", "vllm.envs.", "vllm.ir.")
_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep
# By id, since code with a list among its constants has no hash. Each keeps its code alive.
_digests: dict[int, tuple[CodeType, str]] = {}


@dataclasses.dataclass(frozen=True)
class Reads:
    # Each is a global's name and the attributes that are taken of it at once, as in `np.math.pi`.
    globals: tuple[tuple[str, ...], ...]
    # Import statements, as (module, level).
    imports: tuple[tuple[str, int], ...]
    # All names and strings, any of which may be an attribute or an environment variable.
    words: frozenset[str]


@functools.cache
def is_users(module: str | None) -> bool:
    """Whether a module is anybody's but Python's or a compiler's."""
    if f"{module}.".startswith(_TOOLCHAIN_PARTS):
        return False
    package = (module or "builtins").partition(".")[0]
    if package not in sys.stdlib_module_names:
        # Python makes up a module for the constructor of each named tuple.
        return package not in _TOOLCHAIN and not package.startswith("namedtuple_")
    # A project may have a `code.py` or a `profile.py` of its own.
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return path.endswith(".py") and not os.path.realpath(path).startswith(_STANDARD_LIBRARY)


def module_of(namespace: Mapping[str, Any]) -> str | None:
    """Returns the name under which another process could find these globals."""
    name = namespace.get("__name__", "")
    return name if getattr(sys.modules.get(name), "__dict__", None) is namespace else None


def is_toolchain(namespace: Mapping[str, Any]) -> bool:
    """Code that was made with `exec`, as a GraphModule's is, may be anybody's."""
    module = module_of(namespace)
    return module is not None and not is_users(module)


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


@functools.lru_cache(maxsize=4096)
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
