"""Shares the results of @triton.autotune.

Triton's own cache of them is left as it is, in front of this one. It is off by default, its key
omits the GPU's model, and it raises on keys and configs that JSON cannot hold.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from kerncache import _environment
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function
from kerncache._session import Item, session
from kerncache._tools.timings import Table, hide_strings, shared_timings, timing_kind
from kerncache._tools.triton import facts as triton_facts  # noqa: F401
from kerncache._tools.triton import switches
from kerncache._tools.triton.internals import AUTOTUNING, libtriton, runtime

TIMINGS = timing_kind(AUTOTUNING, switches.timings)


@dataclasses.dataclass
class _State:
    """What this module keeps on an autotuner."""

    switched_off: bool = False
    # Whether its `cache_results` is on only to bring the next search to this module.
    diverted: bool = False
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    tuned_keys: set[Any] = dataclasses.field(default_factory=set)


def _state(tuner: Any) -> _State:
    state: _State = vars(tuner).setdefault("_kerncache", _State())
    return state


@AUTOTUNING.wraps("autotune")
def _declare(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """False is also the default, so only here does it show that the job has said so."""
    decorate = original(*args, **kwargs)
    if kwargs.get("cache_results", True):
        return decorate

    def decorate_without_cache(kernel: Any) -> Any:
        tuner = decorate(kernel)
        _state(tuner).switched_off = True
        return tuner

    return decorate_without_cache


@AUTOTUNING.wraps("prune_configs")
def _before_search(original: Function, self: Any, kwargs: dict[str, Any]) -> Any:
    """Unlike `run`, this is called only when the autotuner has no winner."""
    state = _state(self)
    state.kwargs = kwargs
    if not self.cache_results and not state.switched_off and TIMINGS.enabled():
        self.cache_results = state.diverted = True
    return original(self, kwargs)


@AUTOTUNING.wraps("check_disk_cache")
def _search(
    original: Function, self: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]
) -> Any:
    state = _state(self)
    search = _Search(self, tuning_key, configs, bench_fn, state.kwargs)
    # It asks for a key a second time only if the job has emptied its `cache`.
    run = bench_fn if state.switched_off or tuning_key in state.tuned_keys else search.run
    diverted, state.diverted, state.kwargs = state.diverted, False, {}
    state.tuned_keys.add(tuning_key)
    if not diverted:
        if is_local := original(self, tuning_key, configs, run):
            session.lookup(TIMINGS, search.describe).note_local_hit()
        return is_local
    self.cache_results = False
    run()
    return False


@dataclasses.dataclass
class _Search:
    tuner: Any
    key: Any
    configs: list[Any]
    time_all: Callable[[], None]
    kwargs: dict[str, Any]
    has_timed_all: bool = False

    def run(self) -> None:
        """Leaves the autotuner and the kernel's arguments as `time_all` would."""
        started, names = time.time(), self._names
        table = shared_timings(TIMINGS, self.describe, names, self._measure, self._try_winner)
        if table and not self.has_timed_all:
            tuner = self.tuner
            tuner.configs_timings = {config: table[name] for name, config in names.items()}
            tuner.cache[self.key] = best = self._winner(table)
            tuner.bench_time = time.time() - started
            tuner.pre_hook({**tuner.nargs, **self.kwargs, **best.all_kwargs()}, reset_only=True)

    @property
    def _names(self) -> dict[str, Any]:
        """The entry's name covers the configs, so their numbers tell them apart."""
        return {str(number): config for number, config in enumerate(self.configs)}

    def _winner(self, table: Table) -> Any:
        names = self._names
        return names[
            min((name for name in names if table[name] is not None), key=table.__getitem__)
        ]

    def _measure(self, missing: set[str]) -> Table:
        tuner, names = self.tuner, self._names
        if len(missing) == len(names):
            self.time_all()
            self.has_timed_all = True
            return {name: tuner.configs_timings[config] for name, config in names.items()}
        args = tuner.nargs.values()
        return {name: tuner._bench(*args, config=names[name], **self.kwargs) for name in missing}

    def _try_winner(self, table: Table) -> None:
        """Raises unless it fits. A heuristic can make it larger than it was for its maker."""
        tuner, best = self.tuner, self._winner(table)
        meta = {**self.kwargs, **best.all_kwargs()}
        named = {**tuner.nargs, **meta}
        if best.pre_hook:
            best.pre_hook(named)
        kernel = tuner.fn.run(*tuner.nargs.values(), **{**meta, "warmup": True})
        getattr(kernel, "_init_handles", lambda: None)()
        if tuner.user_defined_pre_hook or tuner.user_defined_post_hook:
            # The job may count on what these do around a launch that is timed.
            tuner.pre_hook(named)
            tuner.fn.run(*tuner.nargs.values(), **meta)
            tuner.post_hook(named, exception=None)

    def describe(self) -> Item:
        kernel = self.tuner.fn
        while not isinstance(kernel, runtime.JITFunction):
            kernel = kernel.fn
        arguments = {**self.tuner.nargs, **self.kwargs}
        # Each of these is compiled into the kernel, whether or not `key` names it.
        constants = [
            (each.name, arguments.get(each.name, each.default))
            for each in kernel.params
            if each.is_constexpr or arguments.get(each.name, each) is None
        ]
        details = {
            "source": digest_with_all_it_reads([kernel.src, self.tuner.fn]),
            "key": hide_strings(self.key),
            "constexprs": digest_with_all_it_reads(constants),
            "configs": digest_with_all_it_reads([each.all_kwargs() for each in self.configs]),
            # The job's own measure of which is best. Its globals are where it keeps its results.
            "do_bench": Fingerprinter(words=()).digest(self.tuner._do_bench),
            "settings": config_hash(libtriton.get_cache_invalidating_env_vars())[:16],
        }
        environment = {
            **_environment.triton_build(),
            **_environment.gpu(),
            "target": str(runtime.driver.active.get_current_target()),
        }
        name = f"triton/{kernel.__name__[:150]}/{config_hash(details)[:32]}"
        return Item(name, environment, details)
