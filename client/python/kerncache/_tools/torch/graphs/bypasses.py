"""Counts the graphs that torch will not cache, and lifts a bypass that has no need to be."""

from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import Kind, session
from kerncache._tools.torch.graphs.kinds import AOT, FX

counting = Hook("reasons for bypasses")
checkpointing = Hook("checkpointed graphs")
HOOKS = (counting, checkpointing)


def count_bypass(kind: Kind, reason: str) -> None:
    from torch._guards import CompileContext

    graph = f"graph {CompileContext.current_compile_id() or 'outside torch.compile'}"
    session.accounts.count_bypass(kind.name, graph, " ".join(reason.split()))


@counting.wraps("torch._utils_internal", "log_cache_bypass")
def _on_bypass(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    cache, reason = args
    kind = AOT if "aot" in cache else FX
    if kind.enabled():
        count_bypass(kind, reason or "the compiler is being bisected")
    return original(*args, **kwargs)


@checkpointing.wraps("torch._ops", "HigherOrderOperator.cacheable")
def _is_cacheable(original: Function, self: Any) -> Any:
    """Newer releases of torch mark both of these operators themselves.

    Recomputation draws its random numbers through the first on a GPU. Its generators are inputs of
    the graph, which AOTAutograd makes at the first call, on a hit as after a compile.
    """
    return (
        original(self)
        or (self.name() == "graphsafe_run_with_rng_state" and FX.enabled())
        or (self.name() == "tag_activation_checkpoint" and _recomputes_without_policy())
    )


def _recomputes_without_policy() -> bool:
    """The key of torch 2.10 has only the name of a policy for selective checkpointing."""
    from kerncache._tools.torch.graphs.aot import current_aot_facts

    facts = current_aot_facts()
    return facts is not None and not facts.has_checkpoint_policy()
