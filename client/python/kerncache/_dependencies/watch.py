"""Tells a listener what the user's code does in this thread: its calls, and what it reads."""

import atexit
import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any, Protocol

from kerncache._dependencies import callers, reads
from kerncache._dependencies.origin import is_standard_library, is_users


class Listener(Protocol):
    """Neither method may raise."""

    def on_call(self, frame: FrameType) -> None:
        """A function of the user's has begun to run."""

    def on_read(self, facts: Iterator[str]) -> None:
        """The user's code is about to read these. Drawing one may raise UncheckableError."""


# From Python 3.12 on. A function of no interest then costs one event, not one for each call.
_monitoring: Any = getattr(sys, "monitoring", None)
IS_CHEAP = _monitoring is not None

_listeners: dict[int, Listener] = {}
_lock = threading.Lock()


def is_possible() -> bool:
    """Debuggers, profilers and coverage tools use the same means."""
    if _monitoring:
        return _tool() is not None
    return sys.gettrace() in (None, _trace) or sys.getprofile() in (None, _profile)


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


def _set_listener(listener: Listener | None) -> None:
    with _lock:
        if listener:
            _listeners[threading.get_ident()] = listener
        else:
            del _listeners[threading.get_ident()]
        if _monitoring:
            _monitoring.set_events(_tool(), _monitoring.events.PY_START if _listeners else 0)
        elif sys.gettrace() in (None, _trace):
            sys.settrace(_trace if listener else None)
        elif sys.getprofile() in (None, _profile):
            sys.setprofile(_profile if listener else None)


@functools.cache
def _tool() -> int | None:
    for tool in (4, 3):  # The two that Python assigns to no purpose.
        with contextlib.suppress(ValueError):
            _monitoring.use_tool_id(tool, "kerncache")
            _monitoring.register_callback(tool, _monitoring.events.PY_START, _on_start)
            return tool
    return None


def _on_start(code: CodeType, offset: int) -> object:
    return None if _report(sys._getframe(1)) else _monitoring.DISABLE


def _trace(frame: FrameType, event: str, argument: object) -> None:
    if _may_matter(frame.f_globals.get("__name__")):
        _report(frame)


def _profile(frame: FrameType, event: str, argument: object) -> None:
    if event == "call":
        _trace(frame, event, argument)


@functools.cache
def _may_matter(module: str | None) -> bool:
    return is_users(module) or is_standard_library(module)


def _report(frame: FrameType) -> bool:
    """Returns whether later calls of the same function may be of interest."""
    module, listener = frame.f_globals.get("__name__"), _listeners.get(threading.get_ident())
    if is_users(module):
        if listener:
            _follow_audit_events()
            listener.on_call(frame)
        return True
    if not (is_standard_library(module) and reads.may_read(frame.f_code, frame.f_globals)):
        return False
    if listener and callers.reads_for_user(frame):
        listener.on_read(reads.of_call(frame))
    return True


@functools.cache
def _follow_audit_events() -> None:
    """An audit hook cannot be removed, so only a process that needs it gets one.

    At exit it must hold no module, or torch's would be torn down in an order that they do not
    expect. So it has no globals, and its handlers are dropped.
    """
    handlers = dict.fromkeys(reads.EVENTS, _report_event)
    atexit.register(handlers.clear)
    sys.addaudithook(FunctionType(_on_audit_event.__code__, {}, argdefs=(handlers,)))


def _on_audit_event(event: str, arguments: tuple[Any, ...], handlers: dict[str, Any]) -> None:
    if event in handlers:
        handlers[event](event, arguments)


def _report_event(event: str, arguments: tuple[Any, ...]) -> None:
    listener = _listeners.get(threading.get_ident())
    if listener and callers.reads_for_user(sys._getframe(2)):
        listener.on_read(reads.of_event(event, arguments))


# Python may call these in the middle of any code, in any thread.
CALLBACKS = (_on_start, _on_audit_event)
