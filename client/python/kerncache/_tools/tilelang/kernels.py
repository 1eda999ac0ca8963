"""Shares whole entries of TileLang's cache, which spares its passes and the host's compiler too.

TileLang's key has the traced function, the target and the options. This adds what lowers it.
"""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from kerncache import _environment
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.patches import Rules
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Form, Item, Kind, Lookup, context, refresh, session
from kerncache._tools import folders, nvcc, packages
from kerncache._tools.shared_objects import discard_if_due
from kerncache._tools.tilelang import cubins

_ffi = Module("tvm_ffi")
_VARIABLES = ("TILELANG_", "TL_", "TVM_")

hook = Hook(
    "TileLang's kernels",
    wraps={
        "tilelang.cache.kernel_cache": ["KernelCache.cached", "KernelCache._load_kernel_from_disk"]
    },
    uses={"tilelang.jit.adapter.kernel_cache": ["TVMFFIKernelCache"]},
    needs=[cubins.hook],
)


def _comparable(files: Files) -> Form:
    """Its cubin is checked as it is made."""
    sources = {k: v for k, v in folders.contents(files).items() if k.endswith(".cu")}
    return Form({name: content.decode() for name, content in sources.items()})


KERNEL = Kind("tilelang", [hook], cubins.is_on, max_variants=4, comparable=_comparable)


def _callbacks() -> dict[str, int]:
    """TileLang's C++ calls these by name, and a job can register its own."""
    names = _ffi.registry.list_global_func_names()
    return {n: _ffi.get_global_func(n).__chandle__() for n in names if "_callback_" in n}


_PACKAGE = packages.Package("tilelang", *Module("tvm").__path__)
_OWN_CALLBACKS = _callbacks()
_patches = packages.follow_patches(Rules("tilelang", ("tilelang.engine",)))


@dataclasses.dataclass
class _Request:
    """The step in which TileLang finds or compiles a kernel."""

    name: str
    lookups: contextlib.ExitStack
    missed: tuple[Lookup, Path] | None = None


@hook.wraps("cached")
def _find_or_compile(
    original: Function, self: Any, func: Any = None, *args: Any, **kwargs: Any
) -> Any:
    # Other back ends run other compilers.
    if type(self).__name__ != "TVMFFIKernelCache":
        return original(self, func, *args, **kwargs)
    with contextlib.ExitStack() as lookups:
        request, compiles = _Request(str(func.attrs["global_symbol"]), lookups), cubins.Compiles()
        with context.open(_Request, request), context.open(cubins.Compiles, compiles):
            kernel = original(self, func, *args, **kwargs)
        # A cubin from TileLang's own directory comes without its facts.
        if request.missed and len(compiles) == 1:
            lookup, folder = request.missed
            with warn_on_error("saving a TileLang kernel"):
                lookup.publish(Artifact(folders.pack(folders.read(folder)), compiles[0]))
        return kernel


@hook.wraps("_load_kernel_from_disk")
def _load(original: Function, self: Any, key: str, *args: Any, **kwargs: Any) -> Any:
    locate = getattr(self, "_get_write_cache_path", None) or self._get_cache_path
    discard_if_due(KERNEL, folder := Path(locate(key)))
    kernel = original(self, key, *args, **kwargs)
    if kernel is not None or not (request := context.get(_Request)):
        return kernel
    try:
        item = _describe(request.name, key)
    except UncheckableError as error:
        session.accounts.explain(KERNEL.name, request.name, f"it is lowered each time: {error}")
        return None

    def load(files: Files) -> Any:
        folders.unpack(files, folder)
        try:
            if (loaded := original(self, key, *args, **kwargs)) is None:
                raise ValueError("TileLang refused it")
        except Exception:
            refresh.discard(folder)
            raise
        return loaded

    lookup = request.lookups.enter_context(session.lookup(KERNEL, lambda: item))
    kernel = lookup.first(load)
    request.missed = None if lookup.hit else (lookup, folder)
    return kernel


def _describe(name: str, key: str) -> Item:
    if changed := sorted(dict(_callbacks().items() ^ _OWN_CALLBACKS.items())):
        raise UncheckableError(f"the job has registered {changed[0]}")
    tools = cubins.toolchain()
    variables = {
        name: tools.portable(os.environ[name])
        for name in os.environ
        if name.startswith(_VARIABLES) and not name.endswith(("_DIR", "_DIRS", "_PATH"))
    }
    details = {
        "tilelang_key": key[:32],
        "patches": digest_with_all_it_reads(packages.changes(_patches)),
        "variables": config_hash(variables)[:16],
        "host_compiler": tools.describe_flags(cubins.host_compiler()),
    }
    environment = {
        **nvcc.environment(),
        **_environment.python(),
        "tilelang": _PACKAGE.build,
        "tvm_ffi": _ffi.__version__,
    }
    return Item(f"{name}/{config_hash(details)[:32]}", environment, details, tools.observe)
