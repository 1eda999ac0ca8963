"""Judges, by its callers, whether a call has a part in what the compiler is making."""

import builtins
import functools
import gc
import signal
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType

from kerncache._dependencies.bytecode import reads_of
from kerncache._dependencies.origin import entry_points_of, is_standard_library, is_users

# What these do is their own business, whoever calls them and whatever they call.
_BOOKKEEPING = (
    "importlib._bootstrap", "_frozen_importlib", "linecache", "logging", "traceback", "warnings",
    "_py_warnings", "weakref",
)  # fmt: skip
# An import may reach a finder by way of ours, so its caller does not tell.
_INCIDENTAL_METHODS = ("__del__", "find_spec")
# Error trackers, debuggers and process pools replace functions of these, which compute nothing.
_PLUMBING = (
    "atexit", "concurrent.futures._base", "concurrent.futures.process",
    "concurrent.futures.thread", "logging", "multiprocessing.connection", "multiprocessing.context",
    "multiprocessing.process", "multiprocessing.queues", "multiprocessing.resource_tracker",
    "multiprocessing.synchronize", "multiprocessing.util", "os", "queue", "select", "selectors",
    "signal", "socket", "subprocess", "sys", "threading", "time", "warnings",
)  # fmt: skip
# Besides the standard library, these read files on behalf of their callers.
_READERS = ("numpy", "torch.serialization")


def is_incidental(frame: FrameType) -> bool:
    """Whether a call of the user's code only happens to be made while the compiler runs."""
    for each in _up_to_kerncache(frame):
        if is_users(_module(each)) and _is_callback(each.f_code):
            return True
        caller = each.f_back
        if not caller or is_users(_module(caller)):
            continue
        if _module(caller).startswith(_BOOKKEEPING) or _is_library_of(caller, each):
            return True
    return False


def reads_for_user(frame: FrameType) -> bool:
    """Whether this frame reads on behalf of the user's code, and not of the compiler."""
    for each in _up_to_kerncache(frame):
        if is_users(module := _module(each)):
            return not is_incidental(each)
        is_reader = not module or is_standard_library(module) or module.startswith(_READERS)
        if module.startswith(_BOOKKEEPING) or not is_reader:
            break
    return False


def has_users_caller(frame: FrameType) -> bool:
    return any(is_users(_module(each)) for each in _up_to_kerncache(frame.f_back))


def module_of_caller(frame: FrameType) -> str:
    return _module(frame.f_back) if frame.f_back else ""


def _up_to_kerncache(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and _module(frame).partition(".")[0] != "kerncache":
        yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__") or "")


def _is_callback(code: CodeType) -> bool:
    """Of the collector or of a signal, or a replacement for a part of Python's plumbing."""
    if code.co_name in _INCIDENTAL_METHODS:
        return True
    return id(code) in _plumbing_code() or any(
        code is own for each in gc.callbacks for own in entry_points_of(each)
    )


@functools.cache
def _plumbing_code() -> dict[int, CodeType]:
    values: list[object] = list(map(signal.getsignal, signal.valid_signals()))
    values += [builtins.__import__, builtins.open, builtins.print]
    for module in filter(None, map(sys.modules.get, _PLUMBING)):
        for value in list(vars(module).values()):
            values += vars(value).values() if issubclass(type(value), type) else [value]
    return {id(code): code for value in values for code in entry_points_of(value)}


def _is_library_of(caller: FrameType, frame: FrameType) -> bool:
    """Whether the compiler has imported a package for itself, as for the tables in its logs."""
    if not is_users(_module(frame)) or "-packages/" not in frame.f_code.co_filename:
        return False
    imported = {name.partition(".")[0] for name, _ in reads_of(caller.f_code).imports}
    return _module(frame).partition(".")[0] in imported | _packages_used_by(_module(caller))


@functools.cache
def _packages_used_by(module: str) -> set[str]:
    values = list(getattr(sys.modules.get(module), "__dict__", {}).values())
    names = [each.__name__ for each in values if type(each) is ModuleType]
    names += [each.__module__ for each in values if type(each) in (type, FunctionType)]
    return {str(name).partition(".")[0] for name in names}
