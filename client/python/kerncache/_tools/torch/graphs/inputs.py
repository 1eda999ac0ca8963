"""What a graph may assume of its inputs, besides the shapes and types that are in its key."""

import ast
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from kerncache._tools.torch import internals

_INPUTS_SHOWN = 16


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where the inputs lie in memory. Sizes are given as text, since they may be symbolic."""

    # Each group has one storage. It holds the number and the offset of each of its inputs.
    overlaps: list[list[tuple[int, str]]] = dataclasses.field(default_factory=list)
    # The tensors that the inputs of those groups are views of.
    bases: list[str] = dataclasses.field(default_factory=list)
    # Those that are not 0, by the input's number.
    offsets: dict[int, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, inputs: Sequence[Any]) -> "Placement":
        groups: dict[int, list[tuple[int, str]]] = {}
        with internals.C.DisableTorchFunction():
            for number, each in enumerate(inputs):
                if isinstance(each, torch.Tensor) and internals.C._has_storage(each):
                    storage = each.untyped_storage()._cdata
                    groups.setdefault(storage, []).append((number, str(each.storage_offset())))
            overlaps = [group for group in groups.values() if len(group) > 1]
            bases = [base_of(inputs[number]) for group in overlaps for number, _ in group]
        offsets = {n: offset for group in groups.values() for n, offset in group if offset != "0"}
        return cls(overlaps, bases, offsets)


def base_of(tensor: Any) -> str:
    """A graph that writes to one of several views is compiled for the tensor behind them."""
    base = tensor if tensor._base is None else tensor._base
    layout = list(base.shape), base.stride(), base.storage_offset()
    return f"{base is tensor} {layout} {tensor.untyped_storage().nbytes()}"


def outline_of(inputs: Sequence[Any]) -> dict[str, str]:
    """Fields from which `kerncache why` tells which input has changed. Weights come last."""
    with internals.C.DisableTorchFunction():
        tensors = [
            (number, each)
            for number, each in enumerate(inputs)
            if isinstance(each, torch.Tensor)
            and each.layout is torch.strided
            and not each.is_nested
        ]
        tensors.sort(key=lambda pair: isinstance(pair[1], torch.nn.Parameter))
        return {f"input.{number}": _outline(each) for number, each in tensors[:_INPUTS_SHOWN]}


def _outline(tensor: Any) -> str:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return f"{dtype} {list(tensor.shape)} stride {tensor.stride()} {tensor.device}"[:200]


def leaves_among(inputs: Sequence[Any]) -> list[int]:
    """A write to one of these is done outside autograd."""
    with internals.C.DisableTorchFunction():
        return [n for n, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.is_leaf]


def meshes_among(inputs: Sequence[Any]) -> list[object]:
    """Torch's key has their ranks, but not the names of their groups, which are compiled in."""
    held = (each._spec.mesh if type(each).__name__ == "DTensor" else each for each in inputs)
    real = (each.real_obj if type(each).__name__ == "FakeScriptObject" else each for each in held)
    return [each for each in real if type(each).__name__ == "DeviceMesh"]


class SizeAssumptions:
    """What is taken for granted of the dynamic sizes before a graph is compiled.

    That comes from `mark_dynamic` and from the branches that Dynamo took. A stored graph's guards
    repeat all of it, and a hit would add those to the reader's, narrowing what its code accepts.
    """

    def __init__(self, inputs: Sequence[Any]) -> None:
        cache = internals.codecache.FxGraphCache
        self._sizes = cache._filter_backed_symints(inputs)
        self._shape_env = cache._get_shape_env()

    def conditions(self) -> list[str]:
        """In the notation of a stored graph's guards."""
        if not (self._sizes and self._shape_env):
            return []
        guards = self._shape_env.get_pruned_guards(self._sizes)
        text = self._shape_env.produce_guards_expression(self._sizes, guards=guards)
        tree = ast.parse(text or "True", mode="eval").body
        is_conjunction = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        return list(map(ast.unparse, tree.values if is_conjunction else [tree]))  # type: ignore[attr-defined]

    def include(self, condition: str) -> bool:
        with self._shape_env.suppress_guards():
            truth = self._shape_env.evaluate_guards_expression(condition, self._sizes)
        return internals.symbolic_shapes.statically_known_true(truth) or (
            condition in self.conditions()
        )
