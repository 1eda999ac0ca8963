"""Shares the tuning of Inductor's generated kernels, which happens when each first runs.

Inductor's own autotune cache names a kernel by a file that holds the device index and the kernel's
number in its graph, has no place to wait for another worker, and forgets the configs that it adds
after compiling. So the timings are shared where they are taken.
"""

import copy
import functools
import json
import os
import weakref
from collections.abc import Callable, Set
from typing import Any

from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function
from kerncache._session import Artifact, Files, Item, refresh, session
from kerncache._tools.timings import shared_timings, succeeded, timing_kind
from kerncache._tools.torch import internals, switches
from kerncache._tools.torch.keys import tuning_environment

TIMINGS = timing_kind(internals.KERNEL_TIMINGS, switches.anything)
DESCENT = timing_kind(internals.DESCENT, switches.anything)

# Of a kernel's settings. The GPU's model is in the config hash.
_NO_BEARING_ON_TIMINGS = ("device", "kernel_name", "autotune_local_cache", "autotune_remote_cache")

_generated_items: "weakref.WeakKeyDictionary[Any, Item]" = weakref.WeakKeyDictionary()


@internals.KERNEL_TIMINGS.wraps("_read")
def _read_best_config(original: Function, self: Any) -> Any:
    if self.local_cache:
        refresh.discard_if_outdated(self.local_cache[1])
    return original(self)


@internals.KERNEL_TIMINGS.wraps("_make_launchers")
def _load_kernel(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """A graph's kernels are all loaded before the first runs, so one call fetches their timings."""
    is_new = not self.launchers
    result = original(self, *args, **kwargs)
    if is_new and switches.timings_of(self):
        if self.size_hints and len(self.launchers) > 1:
            session.lookup(TIMINGS, lambda: _generated_item(self)).expect()
        elif self.filename:
            session.note_local_file(self.filename)
    return result


@internals.KERNEL_TIMINGS.wraps("benchmark_all_configs")
def _time_configs(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not switches.timings_of(self):
        return original(self, *args, **kwargs)
    names = {launcher: str(launcher.config) for launcher in self.launchers}

    @functools.cache
    def describe() -> Item:
        if self.size_hints:  # A user's kernel has none.
            return _generated_item(self)
        return _item("kernel", self, [str(getattr(arg, "shape", "")) for arg in args])

    def measure(missing: set[str]) -> dict[str, float]:
        self.launchers = [launcher for launcher, name in names.items() if name in missing]
        try:
            return {names[each]: ms for each, ms in original(self, *args, **kwargs).items()}
        finally:
            self.launchers = list(names)

    table = shared_timings(TIMINGS, describe, names.values(), measure) or {}
    _note_beside(self, describe)
    # What timing leaves behind, besides its result.
    self.reset_to_zero_args(*args, **kwargs)
    for launcher, name in names.items():
        self.coordesc_tuner.cache_benchmark_result(launcher.config, table[name])
    return {launcher: table[name] for launcher, name in names.items()}


@internals.KERNEL_TIMINGS.wraps("recheck_autotune_cache")
def _adopt_kernel(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    """A kernel from another worker's graph would read and write that worker's directory."""
    if self.filename:
        _, _, here = internals.codecache.get_path(
            os.path.basename(self.filename).removesuffix(".py"), "py"
        )
        if here != self.filename:
            self.filename, self.save_cache_hook = here, None
    return original(self, *args, **kwargs)


@internals.DESCENT.wraps("coordinate_descent_tuning", "_coordinate_descent_tuning")
def _descend(original: Function, self: Any, launcher: Any, *args: Any, **kwargs: Any) -> Any:
    if not switches.timings_of(self) or self.heuristic_type.name in ("TEMPLATE", "USER_AUTOTUNE"):
        return original(self, launcher, *args, **kwargs)
    tuner = self.coordesc_tuner

    @functools.cache
    def describe() -> Item:
        # The winner is none of this job's own candidates, so all that limits the search counts.
        return _item("descent", self, str(launcher.config), _settings(self.inductor_meta))

    def dump(winner: Any) -> Artifact | None:
        best = winner.config
        if not succeeded(tuner.lookup_in_cache(best)):
            return None
        return Artifact({"": json.dumps([best.kwargs, best.num_warps, best.num_stages]).encode()})

    def load(files: Files) -> Any:
        """Inductor does all that follows a search, which includes compiling the winner."""
        best = copy.deepcopy(launcher.config)
        best.kwargs, best.num_warps, best.num_stages = json.loads(files[""])
        tuner.autotune = lambda *args, **kwargs: best
        try:
            return original(self, launcher, *args, **kwargs)
        finally:
            del tuner.autotune

    winner = session.make_once(
        DESCENT, describe, lambda: original(self, launcher, *args, **kwargs), dump, load
    )
    _note_beside(self, describe)
    # If the search stayed where it began, Inductor has marked only the copy as finished.
    winner.config.found_by_coordesc = True
    return winner


def _note_beside(kernel: Any, describe: Callable[[], Item]) -> None:
    """Inductor keeps the winner beside the kernel's source, and will not ask for timings again."""
    if kernel.filename:
        session.lookup(TIMINGS, describe).note_beside(kernel.filename)


def _generated_item(kernel: Any) -> Item:
    if kernel not in _generated_items:
        _generated_items[kernel] = _item("kernel", kernel, None)
    return _generated_items[kernel]


def _settings(meta: dict[str, Any]) -> dict[str, object]:
    return {name: _plain(each) for name, each in meta.items() if name not in _NO_BEARING_ON_TIMINGS}


def _plain(value: object) -> object:
    """Printing a container would show its configs by their addresses, and a set in any order."""
    if isinstance(value, dict):
        return [(str(key), _plain(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return set(map(str, value)) if isinstance(value, Set) else str(value)


def _item(stage: str, kernel: Any, *more: object) -> Item:
    source = kernel.fn.src.replace(f"def {kernel.fn.__name__}(", "def kernel(", 1)
    digest = config_hash([source, _settings(kernel.triton_meta), repr(kernel.size_hints), more])
    details = {"kernel": kernel.fn.__name__[:200]}
    return Item(f"{stage}/{digest[:32]}", tuning_environment(), details)
