"""Shares the configs that Helion's autotuner finds. Its own directory stays in use in front."""

from typing import Any, NamedTuple

from kerncache import _environment
from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import Artifact, Files, Item, Lookup, context, refresh, session
from kerncache._tools.timings import timing_kind

_LOCAL = "helion.autotuner.local_cache"

hook = Hook(
    "Helion's configs",
    {
        "helion.autotuner.base_cache": ["AutotuneCacheBase.autotune"],
        _LOCAL: ["LocalAutotuneCache.get", "LocalAutotuneCache.put"],
    },
)

# Helion's own switches decide whether it calls `get` and `put`.
CONFIG = timing_kind(hook)


class _Search(NamedTuple):
    lookup: Lookup


@hook.wraps("autotune")
def _autotune(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    # Any other class is a cache that the user has chosen.
    if type(self).__module__ != _LOCAL:
        with context.open(_Search, None):
            return original(self, *args, **kwargs)
    # The lease ends here, also if the search fails.
    with (
        session.lookup(CONFIG, lambda: _describe(self)) as lookup,
        context.open(_Search, _Search(lookup)),
    ):
        return original(self, *args, **kwargs)


@hook.wraps("get")
def _get(original: Function, self: Any) -> Any:
    from helion import Config

    if not (search := context.get(_Search)):
        return original(self)
    refresh.discard_if_outdated(self._get_local_cache_path())
    if (config := original(self)) is not None:
        search.lookup.note_local_hit()
        return config

    def load(files: Files) -> Any:
        config = Config.from_json(files[""].decode())
        if not getattr(self, "_can_reuse", bool)(config):
            raise ValueError("it is unusable on this host")
        with context.open(_Search, None):
            self.put(config)
        return config

    return search.lookup.first(load)


@hook.wraps("put")
def _put(original: Function, self: Any, config: Any) -> None:
    original(self, config)
    if search := context.get(_Search):
        search.lookup.publish(Artifact({"": config.to_json().encode()}))


def _describe(cache: Any) -> Item:
    from helion.autotuner.base_cache import helion_key

    overrides = repr(getattr(cache.autotuner.settings, "autotune_config_overrides", None) or {})
    name = config_hash([cache.key.stable_hash(), overrides])[:32]
    details = {field: str(value)[:1000] for field, value in vars(cache.key).items()}
    # Helion's usual key leaves out its own build, torch's and Triton's.
    environment = {**_environment.torch_build(), "helion": str(helion_key())[:32]}
    return Item(
        f"helion/{cache.kernel.kernel.name}/{name}", environment, details | {"overrides": overrides}
    )
