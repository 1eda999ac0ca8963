"""What the user's code reads from outside the process: variables, files and the like.

variable NAME       an environment variable
file PATH           a file's content, or that it is a directory or absent
listing PATH        the names in a directory
package NAME        whether a package is installed

Python announces most such reads as audit events. The rest go through a few functions of the
standard library, whose calls the watch reports.
"""

import hashlib
import importlib
import importlib.util
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any

from kerncache._dependencies.bytecode import reads_of, resolve
from kerncache._dependencies.instances import UncheckableError

MAX_BYTES = 1 << 28  # Of one file or tensor. Every reader would have to hash it.

# The native functions of these modules ask the operating system.
_SYSTEM_MODULES = {"_signal", "_socket", "fcntl", "grp", "posix", "pwd", "resource", "time"}
# Those that announce what they read, read nothing, or only measure how long something takes.
_HARMLESS = re.compile(
    r"open|close|write|mkdir|fspath|listdir|scandir|sleep|(monotonic|perf_|process_|thread_).*"
)
# Those whose answer a reader can ask for again.
_QUESTIONS = {os.getcwd, os.getuid, os.geteuid, os.uname, os.cpu_count}
# Those that look at a file. Only a caller in the standard library shows which one.
_PROBES = {os.stat, os.lstat, os.access, os.readlink}
# A function of the standard library is watched if it calls one of these.
_NATIVES = {*_QUESTIONS, *_PROBES, os.getpid, os.urandom, time.time, time.time_ns, time.localtime}
_NAMES = {prefix + function.__name__ for function in _NATIVES for prefix in ("", "_")}

_ENVIRON: Any = type(os.environ)
_GET_VARIABLE = _ENVIRON.__getitem__.__code__
_LIST_VARIABLES = (
    _ENVIRON.__iter__.__code__,
    _ENVIRON.__len__.__code__,
    _ENVIRON.__repr__.__code__,
)
_FIND_MODULE = (importlib.import_module.__code__, importlib.util.find_spec.__code__)

_UNREPEATABLE_EVENTS = {
    **dict.fromkeys(["socket.connect", "socket.getaddrinfo", "socket.sendto"], "the network"),
    **dict.fromkeys(["subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"], "a subprocess"),
    **dict.fromkeys(["_thread.start_new_thread", "_thread.start_joinable_thread"], "a thread"),
    "socket.gethostname": "the name of its host",
    "sqlite3.connect": "a database",
    "builtins.input": "its standard input",
}
EVENTS = frozenset({"open", "os.listdir", "os.scandir", "ctypes.dlopen", *_UNREPEATABLE_EVENTS})


def _file(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno
    if stat.S_ISDIR(status.st_mode):
        return "a directory"
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        raise UncheckableError(f"it reads {path}, which is too large or is not a plain file")
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def _listing(path: str) -> object:
    return sorted(os.listdir(path)) if os.path.isdir(path) else None


SOURCES: Mapping[str, Callable[[str], object]] = {
    "variable": os.environ.get,
    "file": _file,
    "listing": _listing,
    "package": lambda name: importlib.util.find_spec(name) is not None,
}


def answer_of(function: BuiltinFunctionType) -> object:
    """What a native function would learn from the operating system. Raises UncheckableError."""
    if function.__module__ not in _SYSTEM_MODULES or _HARMLESS.fullmatch(function.__name__):
        return None
    if function not in _QUESTIONS:
        name = f"{function.__module__}.{function.__name__}".replace("posix.", "os.")
        raise UncheckableError(f"it calls {name}, whose answer another process cannot check")
    return function()


def may_read(code: CodeType, namespace: dict[str, Any]) -> bool:
    """Whether the calls of this function of the standard library are of interest."""
    is_known = code is _GET_VARIABLE or code in (*_LIST_VARIABLES, *_FIND_MODULE)
    return is_known or bool(_natives_in(code, namespace))


def of_call(frame: FrameType) -> Iterator[str]:
    """Yields the facts of a call that `may_read`, or raises UncheckableError."""
    code = frame.f_code
    arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount]]
    if code is _GET_VARIABLE:
        yield f"variable {os.fsdecode(frame.f_locals['key'])}"
    elif code in _LIST_VARIABLES:
        raise UncheckableError("it reads all environment variables")
    elif code in _FIND_MODULE:
        yield f"import {importlib.util.resolve_name(*arguments)}"  # type: ignore[arg-type]
    paths = [os.fsdecode(each) for each in arguments if isinstance(each, str | bytes | os.PathLike)]
    for function in _natives_in(code, frame.f_globals):
        if function in _PROBES and paths:
            yield f"file {paths[0]}"
        elif not (function is os.getcwd and paths and os.path.isabs(paths[0])):
            yield f"global {function.__module__}:{function.__name__}"


def of_event(event: str, arguments: tuple[Any, ...]) -> Iterator[str]:
    """The same for an audit event."""
    if event in _UNREPEATABLE_EVENTS:
        raise UncheckableError(f"it uses {_UNREPEATABLE_EVENTS[event]}")
    if event == "open" and arguments[2] & os.O_ACCMODE == os.O_WRONLY:
        return
    if isinstance(path := arguments[0] or ".", int):
        raise UncheckableError("it reads a file that was already open")
    yield f"{'listing' if event.startswith('os.') else 'file'} {os.fsdecode(path)}"


def _natives_in(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    if _NAMES.isdisjoint(code.co_names):  # As nearly always.
        return []
    values = (resolve(namespace, path)[1] for path in reads_of(code).globals)
    return [each for each in values if type(each) is BuiltinFunctionType and each in _NATIVES]
