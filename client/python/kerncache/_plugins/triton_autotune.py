"""Shares the results of @triton.autotune.

Triton's own switch for caching them is left alone: its key omits the GPU's model, and it raises on
keys and configs that JSON cannot hold.
"""

import json
import os
from collections.abc import Callable
from typing import Any

from kerncache import _environment
from kerncache._hashing import config_hash
from kerncache._plugins.hook import Function, Hook
from kerncache._session import Files, Item, session

hook = Hook("Triton autotuning")
HOOKS = (hook,)

_AUTOTUNER = "triton.runtime.autotuner"


@hook.wraps(_AUTOTUNER, "Autotuner.__init__")
def _create(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
    from triton import knobs

    original(self, *args, **kwargs)
    refused = knobs.runtime.interpret or os.environ.get("TRITON_CACHE_AUTOTUNING") == "0"
    if not refused and getattr(self, "cache_results", None) is False:
        self.cache_results = self._cached_by_daemon_only = True


@hook.wraps(_AUTOTUNER, "Autotuner.check_disk_cache")
def _tune(
    original: Function, self: Any, tuning_key: Any, configs: list[Any], bench_fn: Callable[[], None]
) -> Any:
    """Fills in the winner and the timings, and returns whether they came from a cache."""

    def make() -> Any:
        if not getattr(self, "_cached_by_daemon_only", False):
            return original(self, tuning_key, configs, bench_fn)
        bench_fn()
        return False

    def dump(_: bool) -> Files:
        return {"": json.dumps([self.configs_timings[config] for config in configs]).encode()}

    def load(files: Files) -> bool:
        self.configs_timings = dict(zip(configs, json.loads(files[""]), strict=True))
        self.cache[tuning_key] = min(configs, key=self.configs_timings.__getitem__)
        return True

    return session.make_once(lambda: _item(self, tuning_key, configs), make, dump, load)


def _item(tuner: Any, tuning_key: Any, configs: list[Any]) -> Item:
    from triton._C.libtriton import get_cache_invalidating_env_vars
    from triton.runtime import JITFunction, driver

    kernel = tuner.fn
    while not isinstance(kernel, JITFunction):
        kernel = kernel.fn
    details = {
        "source": kernel.cache_key[:12],
        "key": str(tuning_key),
        "configs": config_hash([str(config) for config in configs])[:12],
        "settings": config_hash(get_cache_invalidating_env_vars())[:12],
    }
    environment = {
        **_environment.triton_build(),
        **_environment.gpu(),
        "target": str(driver.active.get_current_target()),
    }
    name = f"triton/{kernel.__name__[:150]}/{config_hash([kernel.cache_key, details])[:32]}"
    return Item("autotune", name, environment, details=details)
