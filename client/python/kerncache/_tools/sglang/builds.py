"""Shares the modules that SGLang's `load_jit` builds with Ninja, linked and ready to load."""

import contextlib
import dataclasses
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kerncache._dependencies.instances import UncheckableError
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Form, Item, Kind, Lookup, context, session
from kerncache._session.kind import Facts
from kerncache._tools import folders, machine_code, nvcc
from kerncache._tools.shared_objects import discard_if_due

_loader, _cache, _ninja = (
    Module(f"sglang.kernels.jit.utils.compile.{name}") for name in ("loader", "cache", "ninja")
)
_environ = Module("sglang.srt.environ")

hook = Hook(
    "SGLang's JIT modules",
    wraps={_loader: ["_find_prebuilt", "_build_lock"], _cache: ["commit_build"]},
    uses={
        _loader: ["_load", "is_hip_runtime", "is_sail_runtime"],
        _cache: ["_anchor_roots", "_DEPS_KEY_PREFIX"],
        _ninja: ["generate"],
    },
    once=_loader,
)


def _is_on() -> bool:
    settings = _environ.envs
    shows = (
        settings.SGLANG_JIT_FORCE_RECOMPILE.get() or settings.SGLANG_JIT_LOG_RESOURCE_USAGE.get()
    )
    return not (shows or _loader.is_hip_runtime() or _loader.is_sail_runtime())


def _comparable(files: Files) -> Form:
    (library,) = (each for name, each in folders.contents(files).items() if name.endswith(".so"))
    return machine_code.comparable({"": library})


MODULE = Kind("sglang", [hook], _is_on, max_variants=4, comparable=_comparable)

_LEAF = "kerncache-leaf"  # A file with the name that SGLang gave the folder.


@dataclasses.dataclass
class _Build:
    """The step in which this process holds SGLang's lock on a module."""

    lookups: contextlib.ExitStack
    # After a miss: its lookup, and what will return the facts of the build.
    missed: tuple[Lookup, Callable[[], Facts]] | None = None


class _Module:
    def __init__(self, spec: Any, scope: Path) -> None:
        self._spec, self._scope = spec, scope
        lines = re.findall(r"^(\w+) = (.*)", _ninja.generate(spec), re.MULTILINE)
        self._words = {name: shlex.split(value.replace("$$", "$")) for name, value in lines}
        self._tools = nvcc.Toolchain(self._words["nvcc"][0], dict(_cache._anchor_roots()))

    def describe(self) -> Item:
        """SGLang's key has the build file, the sources, and the versions of the compilers."""
        flags = [
            word for each in ("cxxflags", "cudaflags", "ldflags") for word in self._words[each]
        ]
        details = {"sglang_key": self._scope.name, "flags": self._tools.describe_flags(flags)}
        name = f"{self._spec.module_name[:100]}/{config_hash(details)[:32]}"
        return Item(name, nvcc.environment(), details, self._tools.observe)

    def begin_facts(self) -> Callable[[], Facts]:
        words = self._words
        cuda, host = [*words["nvcc"], "-c", *words["cudaflags"]], words["cxx"] + words["cxxflags"]
        units = self._spec.translation_units()
        return self._tools.begin_facts(
            [nvcc.Compile(cuda if x.is_cuda else host, x.filename, x.source) for x in units]
        )

    def load(self, files: Files) -> Path:
        leaf = self._scope / Path(folders.contents(files)[_LEAF].decode()).name
        folders.unpack(files, leaf)
        return leaf / f"{self._spec.module_name}.so"


@hook.wraps("_build_lock", may_raise=True)
@contextlib.contextmanager
def _lock(original: Function, scope: Path) -> Iterator[None]:
    with original(scope), contextlib.ExitStack() as lookups, context.open(_Build, _Build(lookups)):
        yield


@hook.wraps("_find_prebuilt")
def _find(original: Function, *args: Any, spec: Any, scope: Path) -> Any:
    """SGLang looks twice: without its lock, and with it just before it builds."""
    build = context.get(_Build)
    for leaf in () if build else list(scope.glob(f"{_cache._DEPS_KEY_PREFIX}*")):
        discard_if_due(MODULE, leaf)
    library = original(spec=spec, scope=scope)
    is_last_look = build or _environ.envs.SGLANG_CRASH_ON_JIT_COMPILE.get()
    if library or not (is_last_look and MODULE.enabled()):
        return library
    module = _Module(spec, scope)
    try:
        item = module.describe()
    except UncheckableError as error:
        session.accounts.count_bypass(MODULE.name, spec.module_name, str(error))
        return None
    with contextlib.ExitStack() as own:
        lookup = (build.lookups if build else own).enter_context(
            session.lookup(MODULE, lambda: item)
        )
        library = lookup.first(module.load, lease=bool(build))
    if build and not library:
        build.missed = lookup, module.begin_facts()
    return library


@hook.wraps("commit_build")
def _commit(original: Function, spec: Any, *args: Any, **kwargs: Any) -> Any:
    library = original(spec, *args, **kwargs)
    if library and (build := context.get(_Build)) and build.missed:
        (lookup, facts), leaf = build.missed, library.parent
        with warn_on_error("saving an SGLang module"):
            kept = folders.read(leaf, "*.so") | folders.read(leaf, "*.json")
            try:
                lookup.publish(Artifact(folders.pack(kept | {_LEAF: leaf.name.encode()}), facts()))
            except UncheckableError as error:
                session.accounts.count_bypass(MODULE.name, spec.module_name, str(error))
    return library
