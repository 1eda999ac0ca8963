"""Runs code right after a module is imported."""

import atexit
import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from kerncache._hooks import collector

_callbacks: dict[str, list[Callable[[], None]]] = {}
# A callback can ask for a module that has begun to run, so all modules of its package are followed.
_packages: set[str] = set()
_running: dict[str, int] = {}  # The modules that are being imported, each with its thread.
_around: dict[str, Callable[[], AbstractContextManager[object]]] = {}  # By package.
_followed_from_start: set[str] = set()


def when_imported(name: str, callback: Callable[[], None]) -> None:
    """Calls `callback` once the module has run, which may be now."""
    if sys.modules.get(name) is not None and name not in _callbacks and name not in _running:
        callback()
        return
    _follow(name.partition(".")[0])
    _callbacks.setdefault(name, []).append(callback)


def around_imports(package: str, around: Callable[[], AbstractContextManager[object]]) -> None:
    """Has each later import of the package's modules, from outside it, run in such a block."""
    _follow(package)
    _around[package] = around
    atexit.register(_around.clear)  # It would keep the package's modules from being freed in order.


def was_imported_unseen(package: str) -> bool:
    """Whether its import began before anybody here asked for it."""
    return package in sys.modules and package not in _followed_from_start


def can_import_now(names: Iterable[str]) -> bool:
    """In the middle of a package's own imports, another of its modules may fail to import."""
    here = {name for name, thread in list(_running.items()) if thread == threading.get_ident()}
    packages = {name.partition(".")[0] for name in here}
    unfinished = (name for name in names if name in here or name not in sys.modules)
    return not any(name.partition(".")[0] in packages for name in unfinished)


def _follow(package: str) -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _packages.add(package)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] not in _packages:
            return None
        for finder in sys.meta_path[sys.meta_path.index(_Finder) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        package = name.partition(".")[0]
        if name == package:
            _followed_from_start.add(package)
        is_outermost = not any(each.partition(".")[0] == package for each in list(_running))
        around = _around.get(package) if is_outermost else None
        # The collections that this spares make up for the time that the plug-ins take to load.
        with collector.importing() if is_outermost else contextlib.nullcontext():
            with around() if around else contextlib.nullcontext():
                _running[name] = threading.get_ident()
                try:
                    self._loader.exec_module(module)
                finally:
                    _running.pop(name, None)
            for callback in _callbacks.pop(name, []):
                callback()


# Python calls these in the middle of any code that imports.
CALLBACKS = (_Finder.find_spec, _Loader.exec_module)
