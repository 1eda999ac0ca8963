"""Gives the graphs of tensor parallelism keys that are the same in every process."""

import copyreg
import inspect
from typing import Any

import torch

from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._hooks.imports import when_imported
from kerncache._hooks.wrapping import Function
from kerncache._report import warn_on_error
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.remote import AotCompile

_CLOSURES = ("prim from_local", "prim_redistribute", "prim_to_local")


def _reduce_without_hash(value: Any) -> tuple[Any, ...]:
    """A mesh or a spec remembers its hash, which means nothing in another process."""
    constructor, arguments, state, *rest = value.__reduce_ex__(2)
    return constructor, arguments, state | {"_hash": None} if type(state) is dict else state, *rest


def _register_reducers() -> None:
    with warn_on_error("naming graphs with DTensors"):
        for cls in (internals.dtensor.DeviceMesh, internals.dtensor_spec.DTensorSpec):
            copyreg.pickle(cls, _reduce_without_hash)


when_imported(internals.dtensor.module_name, _register_reducers)


@internals.DTENSOR_CLOSURES.wraps("autograd_cache_key")
def _name(original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Before torch 2.12, a graph holds each `from_local`, `redistribute` and `to_local` as a
    closure over the mesh and the placements. In the key, a digest of those stands in its place.
    """
    modules = graph.modules() if context.get(AotCompile) else ()
    graphs = [each for each in modules if isinstance(each, torch.fx.GraphModule)]
    calls = [node for each in graphs for node in each.graph.nodes if _is_closure(node.target)]
    if not calls:
        return original(graph, *args, **kwargs)
    earlier = [(node, node.target, node.args) for node in calls]
    try:
        for node in calls:
            held = inspect.getclosurevars(node.target).nonlocals
            parts = node.target.__name__, held["args_as_value"], held["kwargs_as_value"]
            node.target, node.args = torch.clone, (*node.args, digest_with_all_it_reads(parts))
        _recompile(graphs)
        return original(graph, *args, **kwargs)
    finally:
        for node, target, arguments in earlier:
            node.target, node.args = target, arguments
        _recompile(graphs)


def _is_closure(target: Any) -> bool:
    is_dynamos = str(getattr(target, "__module__", "")).startswith("torch._dynamo.variables.")
    return is_dynamos and target.__name__ in _CLOSURES


def _recompile(graphs: list[Any]) -> None:
    for each in graphs:
        each.recompile()
