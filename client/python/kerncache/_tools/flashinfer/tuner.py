"""Shares the tactics that FlashInfer's tuner chooses, one for each profile of an operator.

A stored winner is handed to the tuner as if it had just been timed. So the tuner checks it, keeps
it in its own cache, and has ranks that tune together agree on whether all of them have it.
"""

import contextlib
import dataclasses
import enum
import functools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from kerncache import _environment
from kerncache._dependencies.fingerprint import ATOMS, Fingerprinter
from kerncache._hashing import config_hash
from kerncache._hooks.names import Module, release
from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Files, Item, Lookup, context, refresh, session
from kerncache._tools import packages
from kerncache._tools.timings import timing_kind

_tuner = Module("flashinfer.autotuner.autotuner")
_MISS = False, 0, -1, None


def _lacks() -> str:
    """Before it, ranks that tune together would hang if only some of them had a winner."""
    return "FlashInfer 0.7" if release(sys.modules["flashinfer"].__version__) < (0, 7) else ""


hook = Hook(
    "FlashInfer's tactics",
    wraps={
        _tuner: [
            "AutoTuner.choose_one: _all_ranks_hit_cache validation_profile profiling_candidates",
            "AutoTuner.search_cache",
            "AutoTuner._cache_profile_result",
        ]
    },
    uses={
        _tuner: [
            "AutoTuner: _get_cache_key _profiling_policy _v2_local is_tuning_mode",
            "_ProfilingCandidates: file_keys",
            *("_collect_metadata", "get_autotune_process_group"),
            *("_tactic_to_json", "_json_to_tactic"),
        ]
    },
    lacks=_lacks,
)

TACTIC = timing_kind(hook)

_refreshed: set[str] = set()


@dataclasses.dataclass
class _Profile:
    """One set of shapes, for which the tuner wants a winner."""

    keys: list[Any]  # The tuner's, for each runner.
    describe: Callable[[], Item]
    lookup: Lookup | None = None


@dataclasses.dataclass
class _Tuning:
    """The step in which the tuner goes through the profiles of an operator."""

    leases: contextlib.ExitStack
    profile: _Profile | None = None


@hook.wraps("choose_one", may_raise=True)
def _choose(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not (self.is_tuning_mode and _may_reuse(self)):
        return original(self, *args, **kwargs)
    with contextlib.ExitStack() as leases, context.open(_Tuning, _Tuning(leases)):
        return original(self, *args, **kwargs)


def _may_reuse(tuner: Any) -> bool:
    """SGLang passes persistent_cache=False when it keeps a file itself, so its switch counts."""
    settings = getattr(sys.modules.get("sglang.srt.environ"), "envs", None)
    if (switch := getattr(settings, "SGLANG_FLASHINFER_AUTOTUNE_CACHE", None)) is not None:
        return bool(switch.get())
    return not (tuner._v2_local.active and tuner._v2_local.store is None)


@hook.wraps("search_cache")
def _search(
    original: Function,
    self: Any,
    custom_op: str,
    runners: list[Any],
    input_shapes: Any,
    tuning_config: Any,
    inputs: Any = None,
    **options: Any,
) -> Any:
    def search() -> Any:
        return original(self, custom_op, runners, input_shapes, tuning_config, inputs, **options)

    shapes, candidates = options.get("validation_profile"), options.get("profiling_candidates")
    if not (shapes and (tuning := context.get(_Tuning))):
        return search()
    tuning.leases.close()
    tuning.profile = None
    if candidates and candidates.file_keys is None:  # Its runners have no names of their own.
        return search()
    keys = [
        self._get_cache_key(
            custom_op, x, input_shapes, tuning_config, x.get_cache_key_extras(inputs)
        )
        for x in runners
    ]
    dtypes = [str(getattr(each, "dtype", None)) for each in inputs or ()]
    describe = functools.partial(_describe, self, runners, keys, dtypes, tuning_config, candidates)
    tuning.profile = profile = _Profile(keys, describe)
    if (found := search())[0] and (not refresh.since() or describe().name in _refreshed):
        return found

    def load(files: Files) -> Any:
        winner = json.loads(files[""])
        key, tactic = keys[winner["runner"]], _tuner._json_to_tactic(winner["tactic"])
        with context.open(_Tuning, None):
            self._cache_profile_result(
                key, shapes, tuning_config, tactic, winner["times"], profiling_candidates=candidates
            )
        if not (result := search())[0]:
            raise ValueError("FlashInfer refused its tactic")
        return result

    profile.lookup = lookup = tuning.leases.enter_context(session.lookup(TACTIC, describe))
    if lookup.item and refresh.since():
        _refreshed.add(lookup.item.name)
    # Ranks that tune together time each tactic in a collective, so none may wait for another.
    return lookup.first(load, lease=_tuner.get_autotune_process_group() is None) or _MISS


@hook.wraps("_cache_profile_result")
def _keep(
    original: Function,
    self: Any,
    key: Any,
    profile: Any,
    tuning_config: Any,
    tactic: Any,
    selection: Any,
    **options: Any,
) -> None:
    times = dict(selection)
    original(self, key, profile, tuning_config, tactic, selection, **options)
    tuning = context.get(_Tuning)
    if tuning and (current := tuning.profile) and key in current.keys:
        winner = {"runner": current.keys.index(key), "tactic": _tuner._tactic_to_json(tactic)}
        with warn_on_error("saving a FlashInfer tactic"):
            # A rank that had a winner tunes all the same if another had none.
            lookup = current.lookup or session.lookup(TACTIC, current.describe)
            lookup.publish(Artifact({"": json.dumps(winner | {"times": times}).encode()}))


def _describe(
    tuner: Any, runners: list[Any], keys: list[Any], dtypes: list[str], config: Any, candidates: Any
) -> Item:
    group, measurement = _tuner.get_autotune_process_group(), tuner._v2_local.measure
    details = {
        "shapes": str(keys[0].nearest_profile)[:1000],
        "dtypes": " ".join(dtypes)[:1000],
        "keys": _digest([[key.file_key for key in keys], candidates and candidates.file_keys]),
        "runners": _digest(list(map(_describe_runner, runners))),
        "timing": _digest(
            [tuner._profiling_policy(config), measurement and measurement.manifest_fields()]
        ),
        "ranks": str(group.size() if group else 1),
    }
    # Some change what a tactic's number stands for. Those that name places or logs do not.
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("FLASHINFER_") and "LOG" not in name and os.sep not in value
    }
    environment = {**_libraries(), **_environment.gpu(), "variables": _digest(variables)}
    return Item(f"flashinfer/{keys[0].custom_op}/{config_hash(details)[:32]}", environment, details)


def _describe_runner(runner: Any) -> object:
    """FlashInfer's key for files has only its class's name, where that for memory has its state."""
    describe = Fingerprinter(words=()).describe
    settings = {
        name: describe(value)
        for name, value in getattr(runner, "__dict__", {}).items()
        if _is_setting(value) and not name.endswith("_cache")
    }
    own = (cls for cls in type(runner).__mro__[:-1] if not cls.__module__.startswith("flashinfer."))
    return [settings, [describe(x) for cls in own for x in vars(cls).values() if callable(x)]]


def _is_setting(value: object) -> bool:
    """As opposed to a runner's buffers and memos, which it fills as it goes."""
    cls = type(value)
    is_frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    is_constant = cls in ATOMS or issubclass(cls, tuple | frozenset | enum.Enum)
    return is_constant or is_frozen or cls.__name__ == "dtype"


@functools.cache
def _libraries() -> dict[str, str]:
    return {**_tuner._collect_metadata(), "flashinfer": packages.Package("flashinfer").build}


def _digest(value: object) -> str:
    return config_hash(value)[:16]
