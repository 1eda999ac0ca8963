"""Tells a listener of each call of a user's function in this thread."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from kerncache._dependencies.bytecode import is_users

# It must not raise.
Listener = Callable[[FrameType], None]

# From Python 3.12 on. A function of no interest then costs one event, not one for each call.
_monitoring: Any = getattr(sys, "monitoring", None)
_INCIDENTAL_CALLERS = ("importlib", "_frozen_importlib", "logging", "warnings", "weakref")
# An import may reach a finder by way of ours, so its caller does not tell.
_INCIDENTAL_METHODS = ("__del__", "find_spec")

_listeners: dict[int, Listener] = {}
_lock = threading.Lock()


def is_possible() -> bool:
    """A debugger or a coverage tool may be in the way."""
    return _tool() is not None if _monitoring else sys.gettrace() in (None, _trace)


@contextlib.contextmanager
def watching(listener: Listener | None) -> Iterator[None]:
    """With None, suspends the watch that is open."""
    outer = _listeners.get(threading.get_ident())
    if listener is outer:
        yield
        return
    _set_listener(listener)
    try:
        yield
    finally:
        _set_listener(outer)


def is_incidental(frame: FrameType) -> bool:
    """Whether a call has no part in the compiler's result, though it is made while that runs."""
    while (caller := frame.f_back) and _package(frame) != "kerncache":
        if frame.f_code.co_name in _INCIDENTAL_METHODS or _package(caller) in _INCIDENTAL_CALLERS:
            return True
        if _is_installed(frame) and _is_used_by(caller.f_globals.get("__name__"), _package(frame)):
            return True
        frame = caller
    return False


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_installed(frame: FrameType) -> bool:
    return is_users(_package(frame)) and "-packages/" in frame.f_code.co_filename


@functools.cache
def _is_used_by(module: str | None, package: str) -> bool:
    """Whether a compiler's module has imported a package for itself, as for its progress bars."""
    if is_users(module) or module not in sys.modules:
        return False
    values = list(vars(sys.modules[module]).values())
    names = [each.__name__ for each in values if type(each) is ModuleType]
    names += [each.__module__ for each in values if type(each) in (type, FunctionType)]
    return any(str(name).partition(".")[0] == package for name in names)


def _set_listener(listener: Listener | None) -> None:
    with _lock:
        if listener:
            _listeners[threading.get_ident()] = listener
        else:
            del _listeners[threading.get_ident()]
        if _monitoring:
            _monitoring.set_events(_tool(), _monitoring.events.PY_START if _listeners else 0)
        else:
            sys.settrace(_trace if listener else None)


@functools.cache
def _tool() -> int | None:
    for tool in (4, 3):  # The two that Python assigns to no purpose.
        with contextlib.suppress(ValueError):
            _monitoring.use_tool_id(tool, "kerncache")
            _monitoring.register_callback(tool, _monitoring.events.PY_START, _on_start)
            return tool
    return None


def _on_start(code: CodeType, offset: int) -> object:
    frame = sys._getframe(1)
    if not is_users(frame.f_globals.get("__name__")):
        return _monitoring.DISABLE
    if listener := _listeners.get(threading.get_ident()):
        listener(frame)
    return None


def _trace(frame: FrameType, event: str, argument: object) -> None:
    if is_users(frame.f_globals.get("__name__")):
        _listeners[threading.get_ident()](frame)
