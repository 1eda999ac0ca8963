"""Lets graphs with activation checkpointing or autocast into the cache, where torch bypasses it."""

from typing import Any

from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch.graphs.kinds import FX
from kerncache._tools.torch.graphs.remote import AotCompile
from kerncache._tools.torch.internals import AUTOCAST, CHECKPOINTING, autocast_mode


@CHECKPOINTING.wraps("cacheable")
def _is_cacheable(original: Function, self: Any) -> Any:
    if cacheable := original(self):
        return cacheable
    if self.name() == "tag_activation_checkpoint" and (compile := context.get(AotCompile)):
        # The key of torch 2.10 has only the name of a policy for selective checkpointing.
        return not compile.facts.has_checkpoint_policy()
    # On a GPU, recomputation draws its random numbers through this. Its generators are inputs of
    # the graph, which AOTAutograd makes at the first call, on a hit as after a compile.
    return self.name() == "graphsafe_run_with_rng_state" and FX.enabled()


@AUTOCAST.wraps("check_node_safe")
def _check_node(original: Function, node: Any) -> None:
    """A region of autocast is safe: the key has its arguments, and the record its default dtype."""
    ends = autocast_mode._enter_autocast, autocast_mode._exit_autocast
    if context.get(AotCompile) is None or all(node.target is not each for each in ends):
        original(node)
