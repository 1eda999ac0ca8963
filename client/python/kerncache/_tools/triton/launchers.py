"""Shares the C modules that Triton builds: its launchers and its driver's helpers."""

import os
import shutil
import sysconfig
import threading
from pathlib import Path
from typing import Any

from kerncache import _environment
from kerncache._dependencies.native import Build
from kerncache._hooks.wrapping import Function
from kerncache._session import Kind, Leasing, Lookup, refresh, session
from kerncache._tools import machine_code
from kerncache._tools.shared_objects import build_once, is_due_for_check
from kerncache._tools.torch import switches
from kerncache._tools.triton.internals import LAUNCHERS, builder, knobs

LAUNCHER = Kind(
    "triton",
    [LAUNCHERS],
    switches.anything,
    leasing=Leasing.THREAD,
    max_variants=4,
    fetched_again=True,
    comparable=machine_code.comparable,
)

# Triton builds a module in a temporary directory, and then puts it in its cache under that name.
_just_built: dict[tuple[int, str], Lookup] = {}
# Likewise by thread and name, the modules in its cache that it is to build again for --check.
_held_back: dict[tuple[int, str], bytes] = {}


@LAUNCHERS.wraps("_build")
def _build(
    original: Function,
    name: str,
    src: str,
    srcdir: str,
    library_dirs: list[str],
    include_dirs: list[str],
    libraries: list[str],
    *args: Any,
    **kwargs: Any,
) -> Any:
    ccflags = args[0] if args else kwargs.get("ccflags", [])  # From Triton 3.5 on.

    def make() -> Any:
        directories = srcdir, library_dirs, include_dirs
        return original(name, src, *directories, libraries, *args, **kwargs)

    if knobs.build.impl:  # Nothing is known of what that reads.
        return make()
    python_headers = sysconfig.get_path("include")
    headers = filter(None, [*include_dirs, python_headers, *knobs.build.backend_dirs])
    options = [
        *("-O3", "-shared", "-fPIC"),
        *map(getattr(builder, "_library_flag", "-l{}".format), libraries),
        *(f"-L{directory}" for directory in library_dirs),
        *(f"-I{directory}" for directory in headers),
        *ccflags,
    ]
    build = Build(_compiler(Path(src)), options, [Path(src)])
    target = Path(srcdir, name + sysconfig.get_config_var("EXT_SUFFIX"))
    local = _held_back.pop((threading.get_ident(), target.name), None)
    lookup = build_once(LAUNCHER, name, _launcher_environment, build, target, make, local)
    _just_built[threading.get_ident(), target.name] = lookup
    return str(target)


def _compiler(source: Path) -> str:
    variable, *usual = (
        ("CC", "gcc", "clang") if source.suffix == ".c" else ("CXX", "g++", "clang++")
    )
    return os.environ.get(variable) or next(filter(shutil.which, usual), usual[0])


def _launcher_environment() -> dict[str, str]:
    return {**_environment.triton_build(), **_environment.python()}


@LAUNCHERS.wraps("put")
def _put_file(
    original: Function, self: Any, data: Any, filename: str, *args: Any, **kw: Any
) -> Any:
    path = original(self, data, filename, *args, **kw)
    if lookup := _just_built.pop((threading.get_ident(), filename), None):
        lookup.note_beside(path)
    return path


# Triton's own cache of autotuning results is read here too.
@LAUNCHERS.wraps("get_file")
def _get_file(original: Function, self: Any, filename: str) -> Any:
    path = original(self, filename)
    is_cache = self.lock_path is not None  # And not the user's directory of overrides.
    if path and is_cache and refresh.is_outdated(path):
        return None
    if filename.endswith(".so"):
        is_due = is_cache and is_due_for_check(LAUNCHER, Path(self.lock_path).with_name(filename))
        if path and is_due:
            _held_back[threading.get_ident(), filename] = Path(path).read_bytes()
            return None
        if path:
            session.note_local_file(path)
    return path
