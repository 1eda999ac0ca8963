"""Shares Triton's compiled kernels and its launchers, behind its own directory of them."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from kerncache import _environment
from kerncache._plugins.hook import Function, Hook
from kerncache._report import forgiving
from kerncache._session import Files, Item, LeaseScope, session

kernels = Hook("Triton kernels")
launchers = Hook("Triton launchers")
HOOKS = (kernels, launchers)

_T = TypeVar("_T")
_CACHE = "triton.runtime.cache"
_compiling = LeaseScope()
_building = LeaseScope()


class _Missed(threading.local):
    """What this thread has failed to find, and since when it has been making it."""

    def __init__(self) -> None:
        self.items: dict[tuple[str, str], tuple[Item, float]] = {}


_missed = _Missed()


@kernels.wraps("triton.compiler.compiler", "compile")
def _compile(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _compiling.open():
        return original(*args, **kwargs)


@kernels.wraps(_CACHE, "FileCacheManager.get_group")
def _get_kernel(original: Function, self: Any, filename: str) -> Any:
    from triton import knobs

    def describe() -> Item:
        # Triton's key covers its build and the GPU's architecture, but only the first ptxas it saw.
        environment = {
            **_environment.triton_build(),
            "ptxas": knobs.nvidia.ptxas.version,
            "binary_only": str(knobs.compilation.store_binary_only),
        }
        return Item("triton", f"{self.key}/{filename}", environment)

    def load(files: Files) -> dict[str, str]:
        if filename not in files or any("/" in name for name in files):
            raise ValueError(f"{self.key} is not a Triton kernel")
        group = {name: self.put(data, name) for name, data in files.items()}
        self.put_group(filename, group)
        return group

    # An overridden kernel is filed under the key of the one that it replaces.
    if knobs.compilation.always_compile or knobs.compilation.override:
        return original(self, filename)
    return original(self, filename) or _fetch(self, filename, describe, load, _compiling)


@kernels.wraps(_CACHE, "FileCacheManager.put_group")
def _put_kernel(original: Function, self: Any, filename: str, group: dict[str, str]) -> Any:
    result = original(self, filename, group)
    _share(self, filename, lambda: {name: Path(path).read_bytes() for name, path in group.items()})
    return result


@launchers.wraps("triton.runtime.build", "_compile_so", "compile_module_from_src")
def _build(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _building.open():
        return original(*args, **kwargs)


@launchers.wraps(_CACHE, "FileCacheManager.get_file")
def _get_launcher(original: Function, self: Any, filename: str) -> Any:
    def describe() -> Item:
        environment = {
            **_environment.triton_build(),
            **_environment.python(),
            **_environment.compiler("CC", "gcc"),
        }
        return Item("triton", f"{self.key}/{filename}", environment)

    if (path := original(self, filename)) or _building.leases is None:
        return path
    return _fetch(self, filename, describe, lambda files: self.put(files[""], filename), _building)


@launchers.wraps(_CACHE, "FileCacheManager.put")
def _put_launcher(
    original: Function, self: Any, data: Any, filename: str, *args: Any, **kwargs: Any
) -> Any:
    path = original(self, data, filename, *args, **kwargs)
    if _building.leases is not None:
        _share(self, filename, lambda: {"": data})
    return path


def _fetch(
    manager: Any,
    filename: str,
    describe: Callable[[], Item],
    load: Callable[[Files], _T],
    scope: LeaseScope,
) -> _T | None:
    _missed.items.pop((manager.key, filename), None)
    if item := session.describe(describe):
        for value in session.candidates(item, scope.leases):
            with forgiving("loading a triton entry"):
                return load(value.files)
        _missed.items[manager.key, filename] = item, time.monotonic()
    return None


def _share(manager: Any, filename: str, read: Callable[[], Files]) -> None:
    if missed := _missed.items.pop((manager.key, filename), None):
        item, since = missed
        with forgiving("saving a triton entry"):
            session.put(item, read(), time.monotonic() - since)
