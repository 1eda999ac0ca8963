"""Backs Inductor's remote caches of small values: Dynamo's profile and its own autotune caches."""

import json
from typing import Any

from kerncache import _environment
from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error
from kerncache._session import Artifact, Item, Kind, Leasing, Lookup, refresh, session
from kerncache._tools.torch import switches
from kerncache._tools.torch.internals import JSON_CACHES
from kerncache._tools.torch.keys import graph_environment, tuning_environment

# Inductor stores these long after it has looked for them, or never.
PROFILE = Kind("pgo", [JSON_CACHES], switches.profiles, _environment.rank, Leasing.NOBODY)
BEST_CONFIG = Kind(
    "autotune", [JSON_CACHES], switches.inductor_autotune_caches, leasing=Leasing.NOBODY
)
_KINDS_BY_CLASS = {
    "RemoteDynamoPGOCache": PROFILE,
    "RemoteAutotuneCache": BEST_CONFIG,
    "RemoteBundledAutotuneCache": BEST_CONFIG,
}


class _JsonCache:
    def __init__(self, kind: Kind, cache_id: str) -> None:
        self._kind, self._cache_id = kind, cache_id

    def get(self, key: str) -> Any:
        with self._lookup(key) as lookup:
            return lookup.first(lambda files: json.loads(files[""]))

    def put(self, key: str, value: Any) -> None:
        with warn_on_error(f"saving a {self._kind.name} entry"), self._lookup(key) as lookup:
            lookup.publish(Artifact({"": json.dumps(value).encode()}))

    def _lookup(self, key: str) -> Lookup:
        def describe() -> Item:
            if self._kind is PROFILE:
                # The key is made of TORCH_COMPILE_JOB_ID and TORCH_COMPILE_CACHE_KEY_TAG.
                return Item(config_hash(key)[:32], graph_environment())
            return Item(f"inductor/{self._cache_id}/{key}", tuning_environment())

        return session.lookup(self._kind, describe)


@JSON_CACHES.wraps("create_cache")
def _create_cache(original: Function, key: str, *args: Any, **kwargs: Any) -> Any:
    kind = _KINDS_BY_CLASS.get(args[2] if args[2:] else kwargs.get("oss_cache_cls", ""))
    return _JsonCache(kind, key) if kind and kind.enabled() else original(key, *args, **kwargs)


# Changing the setting itself would not do: newer releases of torch keep it per thread.
@JSON_CACHES.wraps("should_use_remote_dynamo_pgo_cache")
def _use_for_profiles(original: Function) -> Any:
    return PROFILE.enabled() or original()


@JSON_CACHES.wraps("code_state_path")
def _locate_profile(original: Function, cache_key: str) -> Any:
    if path := original(cache_key):
        refresh.discard_if_outdated(path)
    return path
