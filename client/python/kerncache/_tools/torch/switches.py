"""Reads the job's own switches: what turns off a cache of PyTorch's turns off ours.

A switch for a local cache also governs the remote one, unless that has been set too.
"""

import sys
from typing import Any, NamedTuple

from kerncache._session import context
from kerncache._tools.torch import internals


class UsersChoice(NamedTuple):
    """A step in which a framework sets the switches for graphs. It has what the job had set."""

    fx_graphs: bool


def anything() -> bool:
    """This is also asked in programs that do not use torch."""
    loaded = (sys.modules.get(f"torch.{name}.config") for name in ("compiler", "_inductor"))
    disabled = any(getattr(each, "force_disable_caches", False) for each in loaded)
    return not (disabled or context.private or context.open_fresh_caches)


def fx_graphs() -> bool:
    config = internals.inductor_config
    # A hit would leave none of the files that these ask for.
    debugging = config.trace.enabled or config.save_args or internals.dynamo_config.repro_after
    on = _is_on(config.fx_graph_cache, config.fx_graph_remote_cache)
    if choice := context.get(UsersChoice):
        on = choice.fx_graphs and anything()
    return on and not debugging and not _has_own_backend("RemoteFxGraphCache")


def aot_graphs() -> bool:
    config = internals.autograd_config
    on = _is_on(config.enable_autograd_cache, config.enable_remote_autograd_cache)
    return on and not _has_own_backend("RemoteAOTAutogradCache")


def profiles() -> bool:
    config = internals.dynamo_config
    on = _is_on(config.automatic_dynamic_local_pgo, config.automatic_dynamic_remote_pgo)
    return on and not _has_own_backend("RemoteDynamoPGOCache")


def inductor_timings() -> bool:
    config = internals.inductor_config
    return _timings_are_on(config.autotune_local_cache, config.autotune_remote_cache)


def timings_of(kernel: Any) -> bool:
    """A kernel is tuned when it first runs, under the settings that it was compiled with."""
    settings = kernel.inductor_meta
    return not settings.get("force_disable_caches") and _timings_are_on(
        settings.get("autotune_local_cache", True), settings.get("autotune_remote_cache")
    )


def inductor_autotune_caches() -> bool:
    """Inductor asks for these only if the job has switched them on."""
    return anything() and not _has_own_backend("RemoteAutotuneCache")


def _timings_are_on(local: bool, remote: bool | None) -> bool:
    return _is_on(local or context.framework_disabled_local_timings, remote)


def _is_on(local: bool, remote: bool | None) -> bool:
    return anything() and bool(local if remote is None else remote)


def _has_own_backend(cache_class: str) -> bool:
    return getattr(internals.remote_cache, cache_class).backend_override_cls is not None
