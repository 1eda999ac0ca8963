"""Turns what torch has pickled into named pieces of text, which --check can compare."""

import copyreg
import ctypes
import dis
import hashlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

import torch

from kerncache._tools.torch import internals

Parts = Iterator[tuple[str, str]]
# Returns what is compared in an attribute's place. `Flattener` finds one by the attribute's name.
Rule = Callable[[Any], object]

_ATOMS = (type(None), bool, int, float, complex, bytes, torch.dtype, torch.device)
_NAMED = (type, types.FunctionType, types.BuiltinFunctionType)


def ignore(value: object) -> None:
    return None


class Flattener:
    """Pickles of equal values differ, in the order of sets and in which strings are one object.

    Every attribute counts unless it has a rule, so that one of a newer torch is not overlooked.
    """

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._open: set[int] = set()

    def flatten(self, value: Any, path: str = "") -> Parts:
        """A path has only the names of attributes, and numbers."""
        if id(value) in self._open:
            yield path, "an object that holds this one"
            return
        self._open.add(id(value))
        yield from self._parts(value, path)
        self._open.remove(id(value))

    def _parts(self, value: Any, path: str) -> Parts:
        if isinstance(value, str):
            yield path, value
        elif isinstance(value, _ATOMS):
            yield path, repr(value)
        elif isinstance(value, _NAMED):
            yield path, f"{value.__module__}.{value.__qualname__}"
        elif isinstance(value, torch.Tensor):
            yield path, _describe_tensor(value)
        elif isinstance(value, types.CodeType):
            yield from self._code_parts(value, path)
        elif isinstance(value, Set):
            members = (repr(list(self.flatten(each))) for each in value)
            yield path, "\n".join(sorted(members))
        elif type(value) in (list, tuple, dict):
            yield path, type(value).__name__
            for number, each in enumerate(value.items() if type(value) is dict else value):
                yield from self.flatten(each, f"{path}[{number}]")
        else:
            yield from self._object_parts(value, path)

    def _object_parts(self, value: Any, path: str) -> Parts:
        reduce = copyreg.dispatch_table.get(type(value))
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # The name of a global.
            yield path, reduced
            return
        padded: list[Any] = [*reduced, None, None, None]
        constructor, arguments, state, items, pairs = padded[:5]
        if isinstance(state, dict) and all(type(name) is str for name in state):
            for name in sorted(state):
                attribute = self._rules.get(name, lambda same: same)(state[name])
                yield from self.flatten(attribute, f"{path}.{name}".lstrip("."))
            state = None
        rest = [constructor, arguments, state, list(items or ()), list(pairs or ())]
        yield path, "\n".join(text for _, text in self.flatten(rest))

    def _code_parts(self, code: types.CodeType, path: str) -> Parts:
        """Locals count by their numbers, since Dynamo names its own with a counter."""
        instructions = (
            f"{each.opname} {each.argval if each.opcode in dis.hasname else each.arg}"
            for each in dis.get_instructions(code)
        )
        yield f"{path}.bytecode", "\n".join(instructions)
        if sys.version_info >= (3, 11):
            yield f"{path}.exception_table", code.co_exceptiontable.hex()
        yield from self.flatten(code.co_consts, f"{path}.constants")


def _describe_tensor(tensor: torch.Tensor) -> str:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
        return f"{type(tensor).__name__} {tensor.dtype} {tensor.shape}"
    with internals.C._DisableTorchDispatch(), internals.C.DisableTorchFunction():
        dense = tensor.detach().to_dense().cpu().clone(memory_format=torch.contiguous_format)
        content = ctypes.string_at(dense.data_ptr(), dense.nbytes)
        strides = tensor.stride() if tensor.layout == torch.strided else tensor.layout
    layout = f"{tensor.device} {tensor.dtype} {tensor.shape} {strides}"
    return f"{layout} {hashlib.sha256(content).hexdigest()}"
