"""What Dynamo really does to an optimizer while it traces a step, and how a hit does the same.

It has the optimizer create its state, makes that capturable by CUDA graphs, and marks its tensors
as static. The guards then describe the optimizer as it has been left.
"""

import contextlib
import dataclasses
import types
from collections.abc import Iterator
from typing import Any

import torch

from kerncache._dependencies.origin import users_code_in
from kerncache._tools.torch import internals


@dataclasses.dataclass(frozen=True)
class _Group:
    """Stands for one of the optimizer's `param_groups`."""

    number: int


@dataclasses.dataclass
class OptimizerUse:
    source: Any
    # The optimizer's outline as Dynamo met it.
    before: object
    # The numbers of the groups that are capturable afterwards.
    capturable: set[int] = dataclasses.field(default_factory=set)
    # The arguments of each call of `_init_group`.
    calls: list[tuple[list[Any], dict[str, Any]]] = dataclasses.field(default_factory=list)
    marks_parameters: bool = False

    @classmethod
    def begin(cls, source: Any, optimizer: Any) -> "OptimizerUse":
        return cls(source, _outline(optimizer))

    def note_capturable(self, optimizer: Any) -> None:
        groups = enumerate(optimizer.param_groups)
        self.capturable = {number for number, group in groups if group.get("capturable") is True}
        self.marks_parameters = True

    def note_call(self, optimizer: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        groups = {id(group): _Group(number) for number, group in enumerate(optimizer.param_groups)}

        def stored(argument: object) -> object:
            return [] if argument == [] else groups.get(id(argument), argument)

        self.calls.append((list(map(stored, args)), {k: stored(v) for k, v in kwargs.items()}))

    def applies_to(self, optimizer: Any) -> bool:
        return _outline(optimizer) == self.before

    @contextlib.contextmanager
    def repeating(self, optimizer: Any) -> Iterator[None]:
        """Changes the optimizer, and changes it back if the block raises."""
        tables = [optimizer.state, *optimizer.state.values(), *optimizer.param_groups]
        copies = list(map(dict, tables))
        try:
            self._repeat(optimizer)
            yield
        except BaseException:
            for table, copy in zip(tables, copies, strict=True):
                table.clear()
                table.update(copy)
            raise

    def mark_static(self, optimizer: Any) -> None:
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        state = internals.pytree.tree_leaves(optimizer.state) if self.calls else []
        for each in [*parameters * self.marks_parameters, *state]:
            if isinstance(each, torch.Tensor):
                internals.decorators.mark_static_address(each, guard=True)

    def _repeat(self, optimizer: Any) -> None:
        def live(argument: object) -> object:
            if isinstance(argument, _Group):
                return optimizer.param_groups[argument.number]
            return [] if argument == [] else argument

        for number in self.capturable:
            optimizer.param_groups[number]["capturable"] = True
        variable = internals.optimizer_variable.OptimizerVariable
        with torch.no_grad(), internals.C.DisableTorchFunction():
            for args, kwargs in self.calls:
                variable.move_step_if_cpu(types.SimpleNamespace(value=optimizer))
                optimizer._init_group(*map(live, args), **{k: live(v) for k, v in kwargs.items()})


def has_own_initializer(optimizer: Any) -> bool:
    """Torch's own only create what is missing, so they can be run for a frame that then misses."""
    method = getattr(optimizer, "_init_group", None)
    return bool(users_code_in(getattr(method, "__func__", method)))


def _outline(optimizer: Any) -> object:
    """All that decides which of those changes Dynamo makes."""
    with internals.C.DisableTorchFunction():
        return has_own_initializer(optimizer), [
            (
                group.get("capturable"),
                [(each.device.type, each in optimizer.state) for each in group["params"]],
            )
            for group in optimizer.param_groups
        ]
