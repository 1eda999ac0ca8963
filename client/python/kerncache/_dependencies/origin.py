"""Tells the user's code from that of Python and the compilers.

"The user's" means anybody else's: the job's own modules and the libraries that it has installed.
"""

import functools
import gc
import os
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

# The compilers and what they are built on. Their versions, or nothing, decide what they produce.
_TOOLCHAIN = {
    "filelock", "functorch", "grpc", "jinja2", "kerncache", "mpmath", "networkx", "numpy", "optree",
    "pybind11_builtins", "sympy", "torch", "torchgen", "tqdm", "triton", "typing_extensions",
    "cutlass", "tilelang", "tvm", "tvm_ffi",
}  # fmt: skip
# These keep their state in globals. vLLM's plug-in puts their source in each graph's key.
VLLM_PASSES = ("vllm.compilation.", "vllm.envs.", "vllm.ir.")
_TOOLCHAIN_PARTS = ("google._upb.", "google.protobuf.", *VLLM_PASSES)
_DESCRIPTORS = property, classmethod
_STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep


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


@functools.cache
def is_standard_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in sys.stdlib_module_names and not is_users(module)


def module_of(namespace: Mapping[str, Any]) -> str | None:
    """Returns the name under which another process could find these globals."""
    name = namespace.get("__name__", "")
    return name if getattr(sys.modules.get(name), "__dict__", None) is namespace else None


def is_toolchain(namespace: Mapping[str, Any]) -> bool:
    """Code that was made with `exec`, as a GraphModule's is, may be anybody's."""
    module = module_of(namespace)
    return module is not None and not is_users(module)


def is_users_function(function: FunctionType) -> bool:
    """Goes by where the function was written, since `functools.wraps` copies `__module__`."""
    return is_users(function.__globals__.get("__name__")) or is_injected(function)


def is_injected(function: FunctionType) -> bool:
    """Whether somebody has written a function into a compiler's module, as with `exec`."""
    namespace, code = function.__globals__, function.__code__
    if code.co_filename == namespace.get("__file__"):
        return False
    is_compilers = is_toolchain(namespace) and not is_standard_library(namespace["__name__"])
    # Python generates a dataclass's methods with `exec` too.
    is_generated = code.co_filename.startswith("<") and code.co_name.startswith("__")
    return is_compilers and not is_generated


def users_code_in(value: object) -> list[object]:
    """Returns the user's functions and classes that `value` is, wraps or is an instance of."""
    found: list[object] = []
    seen, pending = set(), [value]
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen.add(id(each))
        cls: Any = each if issubclass(type(each), type) else type(each)
        if type(each) is FunctionType and is_users_function(each):
            found.append(each)
        elif is_users(cls.__module__) and not issubclass(cls, ModuleType):
            found.append(cls)
        else:
            pending += filter(is_code, wrapped_by(each))
    return found


def entry_points_of(value: object) -> Iterator[CodeType]:
    """The user's code that runs first when `value`, or one of its methods, is called."""
    for each in users_code_in(value):
        bases = each.__mro__ if isinstance(each, type) else ()
        methods = (member for base in bases for member in vars(base).values() if is_code(member))
        for function in [each, *(held for method in methods for held in users_code_in(method))]:
            if type(function) is FunctionType:
                yield function.__code__


def is_code(value: object) -> bool:
    return callable(value) or issubclass(type(value), _DESCRIPTORS)


def wrapped_by(value: Any) -> list[object]:
    """Returns what a decorator, a partial call or a method holds."""
    cls = type(value)
    if cls is FunctionType:
        # The contents of its cells. Unlike `cell_contents`, this passes over an empty one.
        return gc.get_referents(*value.__closure__ or ())
    if issubclass(cls, (MethodType, staticmethod, classmethod)):
        return [value.__func__, getattr(value, "__self__", None)]
    if issubclass(cls, (functools.partial, functools.partialmethod)):
        return [value.func, *value.args, *value.keywords.values()]
    if issubclass(cls, property):
        return [value.fget, value.fset]
    return [value.__wrapped__] if cls is functools._lru_cache_wrapper else []
