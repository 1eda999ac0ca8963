"""What an FX graph holds, as far as that decides how it is cached."""

import re
from collections.abc import Set
from typing import Any

from kerncache._tools.torch import internals
from kerncache._tools.torch.state import operators

# In the name of an operator, or of the module or class of a function or a value.
_DISTRIBUTED = re.compile(r"c10d|distributed|dtensor|device_mesh|symm_mem|fsdp|nccl|ScriptObject")
_MAX_OUTLINE = 8192  # Characters.
# The entries of a node's `meta` that follow from the graph and its inputs.
_DERIVED_META = {
    "eager_input_vals",
    "example_value",
    "grapharg",
    "original_aten",
    "tensor_meta",
    "val",
}


class GraphContents:
    def __init__(self, graph: Any) -> None:
        # Inductor's keys have only the names of these functions, classes and kernels, or a part of
        # their source.
        self.users_code: list[object] = []
        # As "namespace::name", those outside torch.
        self.operators: list[str] = []
        # Whether it holds a collective, a process group, a mesh or a DTensor.
        self.is_distributed = False
        self._nodes: list[Any] = []
        named: dict[int, object] = {}
        for module in graph.modules() if graph is not None else ():
            nodes = list(getattr(getattr(module, "graph", None), "nodes", ()))
            self._nodes += nodes
            found = [type(module), checkpoint_policy(module)]
            found += [each for node in nodes for each in _named_by(node)]
            named |= {id(each): each for each in found}
        for each in named.values():
            self._classify(each)

    def calls(self, name: str) -> bool:
        """Whether it has an operator whose name begins so."""
        return any(
            _name(node).startswith(name) for node in self._nodes if node.op.startswith("call")
        )

    def marks(self, keys: Set[str]) -> list[object]:
        """These entries of the nodes' `meta`, which Inductor's keys leave out."""
        keys = keys - _DERIVED_META
        return [
            (number, key, value)
            for number, node in enumerate(self._nodes)
            for key, value in node.meta.items()
            if key in keys and not (type(value) is dict and not value)
        ]

    def names_of_marks(self) -> set[str]:
        return {str(key) for node in self._nodes for key in node.meta} - _DERIVED_META

    def outline(self) -> dict[str, str]:
        """Fields from which `kerncache why` tells what an edit has changed.

        Layers repeat, so each call is listed only where it first occurs. Text could be secret, and
        is left out.
        """
        calls = dict.fromkeys(_sketch(node) for node in self._nodes if node.op.startswith("call"))
        return {"ops": " ".join(calls)[:_MAX_OUTLINE], "nodes": str(len(self._nodes))}

    def _classify(self, named: Any) -> None:
        operator = operators.qualified_name(named)
        module = str(getattr(named, "__module__", ""))
        if _DISTRIBUTED.search(operator or f"{module}.{getattr(named, '__name__', '')}"):
            self.is_distributed = True
        if operator:
            if operators.foreign_name(named) and operator not in self.operators:
                self.operators.append(operator)
        elif operators.is_users_callable(named) or module.startswith("triton."):
            self.users_code.append(named)


def checkpoint_policy(module: Any) -> object:
    """Torch 2.8 sets `meta` to None while it makes a key."""
    return (getattr(module, "meta", None) or {}).get("_checkpoint_context_fn")


def _named_by(node: Any) -> list[object]:
    """The code that a node calls, and the class of its value."""
    named: list[object] = [type(node.meta.get("example_value", node.meta.get("val")))]
    if node.op == "call_function":
        # An operator that mutates its inputs is an argument of the node that wraps it.
        named += [node.target, *filter(callable, node.args[:2])]
        if "kernel_idx" in node.kwargs:
            table = internals.triton_wrap.kernel_side_table
            named.append(table.get_kernel(node.kwargs["kernel_idx"]))
    return named


def _sketch(node: Any) -> str:
    arguments = map(_sketch_argument, (*node.args, *node.kwargs.values()))
    return f"{_name(node)}({','.join(filter(None, arguments))})"


def _sketch_argument(argument: Any) -> str:
    if type(argument).__name__ == "Node":
        return _name(argument) if argument.op.startswith("call") else "input"
    return repr(argument) if isinstance(argument, int | float) else ""


def _name(node: Any) -> str:
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "?")
    return name.partition(".")[0]
