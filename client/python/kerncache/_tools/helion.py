"""Shares the configs that Helion's autotuner finds. Its own directory stays in use in front."""

import contextlib
import dataclasses
import itertools
from typing import Any, NamedTuple

from kerncache import _environment
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hashing import config_hash
from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import Artifact, Files, Item, Lookup, context, refresh, session
from kerncache._tools.timings import hide_strings, timing_kind

_LOCAL = "helion.autotuner.local_cache"
# The attributes of a search that other parts of the key describe.
_NO_PARAMETERS = ("kernel", "args", "settings", "config_spec")
# Settings, by how their names begin. The seed is the time unless it is set, and a search changes
# the timeout. The search that `autotuner_fn` returns is described instead of that function.
_NO_BEARING_ON_WINNER = (
    *("autotune_log", "autotune_progress_bar", "print_", "output_origin_lines", "ignore_warnings"),
    *("autotune_cache", "force_autotune", "autotune_precompile", "autotuner_fn"),
    *("autotune_random_seed", "autotune_compile_timeout"),
)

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
    """Helion's key has only the kernel's own source and arguments, and nothing of the search."""
    from helion.autotuner.base_cache import helion_key

    kernel, search = cache.kernel, cache.autotuner
    # This shows what the kernel calls, and the constants that it reads.
    code = kernel.to_triton_code(kernel.config_spec.default_config(), output_origin_lines=False)
    digests = {
        "code": config_hash(code)[:16],
        "search": _describe_search(search),
        "settings": _describe_settings(search.settings),
    }
    name = config_hash([cache.key.stable_hash(), digests])[:32]
    details = {
        field: (value if isinstance(value, str) else hide_strings(value))[:1000]
        for field, value in vars(cache.key).items()
    }
    # Helion's usual key leaves out its own build, torch's and Triton's.
    environment = {**_environment.torch_build(), "helion": str(helion_key())[:32]}
    return Item(f"helion/{kernel.kernel.name}/{name}", environment, details | digests)


def _describe_search(search: Any) -> str:
    """Its algorithm, and its parameters, such as a list of candidates or a population's size."""
    from helion.autotuner import RandomSearch

    parameters = {name: each for name, each in vars(search).items() if name not in _NO_PARAMETERS}
    if isinstance(search, RandomSearch):  # It has drawn them already.
        parameters["configs"] = len(search.configs)
    digests = {}
    for name, value in parameters.items():
        with contextlib.suppress(TypeError):  # Its log, and other helpers.
            digests[name] = config_hash(value)
    own_classes = itertools.takewhile(
        lambda cls: not cls.__module__.startswith("helion."), type(search).__mro__
    )
    methods = [each for cls in own_classes for each in vars(cls).values() if callable(each)]
    code = Fingerprinter(words=()).digest(methods)
    return config_hash([[cls.__name__ for cls in type(search).__mro__], code, digests])[:16]


def _describe_settings(settings: Any) -> str:
    """They decide which configs are tried, and which of them are accurate enough."""
    digests = {}
    for field in dataclasses.fields(settings):
        if not field.name.startswith(_NO_BEARING_ON_WINNER):
            value = getattr(settings, field.name)
            digest = digest_with_all_it_reads if callable(value) else config_hash
            digests[field.name] = digest(value)
    return config_hash(digests)[:16]
