"""Describes the objects that a frame's guards lead to, in what Dynamo leaves unguarded.

That is their classes' and functions' code, the hooks of modules, tensors' marks, and which of them
are one and the same. It comes before the guards are built, which take the classes on trust.
"""

import builtins
import hashlib
import os
import re
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from kerncache._dependencies.fingerprint import ADDRESS, ATOMS, Fingerprinter
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import is_users
from kerncache._dependencies.python_code import digest_with_all_it_reads
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.proof.guards import Guards, digest_without_tensors
from kerncache._tools.torch.frames.trace import STATIC_MARK
from kerncache._tools.torch.graphs.inputs import base_of
from kerncache._tools.triton.facts import kernel_behind

# Names of attributes that differ by process, as those in which FSDP keeps its state.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# Whether two of these are one object is an accident.
_VALUES = (*ATOMS, tuple, frozenset, types.MethodType, types.CodeType, types.BuiltinFunctionType)


class Sources:
    """`earlier_marks` gives, by a tensor's id, the mark that it had before it was traced."""

    def __init__(
        self, frame: Frame, fingerprinter: Fingerprinter, earlier_marks: Mapping[int, str | None]
    ) -> None:
        self._fingerprinter = fingerprinter
        self._earlier_marks = earlier_marks
        self._scope = {"L": frame.locals, "G": frame.globals, "__builtins__": vars(builtins)}
        self._helpers = dict(internals.dynamo_guards._get_closure_vars())
        self._values: dict[Any, Any] = {}
        self._first_seen: dict[object, int] = {}
        self._owners: dict[object, Any] = {}  # The first tensor that was met with each storage.
        self._modules: set[types.ModuleType] = set()

    def value(self, source: Any) -> Any:
        return internals.source_value(source, self._scope, self._helpers, self._values)

    def holds_address(self, constant: object) -> bool:
        """Whether tracing has made it with `id` or `repr` from one of the objects so far."""
        if isinstance(constant, tuple | frozenset):
            return any(map(self.holds_address, constant))
        if isinstance(constant, str):
            return bool(ADDRESS.search(constant))
        return type(constant) is int and constant in self._first_seen

    def describe(
        self, guards: Guards, dropped: list[tuple[Any, str]]
    ) -> Iterator[tuple[Any, object]]:
        """Yields sources, each with something that is equal if tracing would go the same way."""
        for source, kind in [check[:2] for check in guards.checks] + dropped:
            if not internals.source_name(source):
                continue
            try:
                value = self.value(source)
            except AttributeError:
                yield source, "absent"
            else:
                if (detail := self._detail(kind, value)) is not None:
                    yield source, detail
        layouts = guards.state["input_source_to_sizes_strides"]
        # This has the objects on the way to each guarded one too.
        for source, value in list(self._values.items()):
            yield source, self._object(value, layouts.get(source))

    def _detail(self, kind: str, value: Any) -> object:
        if kind.startswith(("EQUALS", "CONSTANT", "OPAQUE_OBJ", "FAKE_SCRIPT")):
            return digest_without_tensors(value)  # Even text, which may be a secret.
        if kind == "EMPTY_NN_MODULE_HOOKS_DICT":
            return len(value)
        if value is internals.pytree.SUPPORTED_NODES:
            return sorted(map(self._fingerprinter.describe, value))
        if kind == "DICT_VERSION":
            return digest_without_tensors(dict(value))
        if "KEYS" in kind:
            keys = dict.keys(value) if isinstance(value, dict) else value.keys()
            return [self._fingerprinter.describe(key) for key in keys]
        return None

    def _object(self, value: Any, layout: dict[str, Any] | None) -> object:
        cls = type(value)
        if cls in ATOMS:
            return cls.__name__
        same_as = None if cls in _VALUES else self._number(id(value))
        if issubclass(cls, torch.Tensor):
            more: object = self._tensor(value, layout)
        elif kernel_behind(value):
            more = digest_with_all_it_reads(value)
        elif issubclass(cls, torch.nn.Module):
            more = [len(vars(value).get(name, ())) for name in _MODULE_HOOKS], self._members(value)
        else:
            more = self._fingerprinter.of_code(value), self._members(value)
        return self._fingerprinter.of_code(cls), same_as, more

    def _members(self, value: Any) -> str | None:
        """Dynamo has no guard for a key or an attribute that the code tried and did not find."""
        names: list[str] = []
        if type(value) is types.ModuleType:
            names = self._names_in(value)
        elif isinstance(value, dict):
            is_namespace = value is sys.modules or dict.__contains__(value, "__spec__")
            if not (is_namespace or value is vars(os.environ)["_data"]):
                names = list(map(self._fingerprinter.describe, dict.keys(value)))
        elif isinstance(value, list | tuple | set | frozenset):
            return str(len(value))
        elif _has_attributes(value):
            names = list(object.__getattribute__(value, "__dict__"))
        names = sorted(_UUID.sub("", name) for name in map(str, names) if "_dynamo" not in name)
        return hashlib.sha256(ascii(names).encode()).hexdigest()[:16] if names else None

    def _names_in(self, module: types.ModuleType) -> list[str]:
        """Leaves out what tracing itself may add: submodules, and Dynamo's globals."""
        if module in self._modules or ("__getattr__" in vars(module) and is_users(module.__name__)):
            return []
        self._modules.add(module)
        words = self._fingerprinter.words
        computes_names = not words.isdisjoint(("getattr", "hasattr"))
        return [
            name
            for name, each in list(vars(module).items())
            if (computes_names or name in words)
            and not (name.startswith("__") or isinstance(each, types.ModuleType))
        ]

    def _tensor(self, tensor: Any, layout: dict[str, Any] | None) -> object:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not (is_plain or type(tensor).__module__.startswith("torch.distributed.")):
            raise UncheckableError(f"it takes a {type(tensor).__name__}, a subclass of Tensor")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise UncheckableError("it takes a sparse or nested tensor")
        marks = {k: v for k, v in vars(tensor).items() if k.startswith(("_dynamo", "_ddp"))}
        marks[STATIC_MARK] = self._earlier_marks.get(id(tensor), marks.get(STATIC_MARK))
        described = [(name, self._fingerprinter.describe(marks[name])) for name in sorted(marks)]
        if not is_plain:
            return self._wrapper(tensor), described
        # A size that is None in the layout is dynamic, and left to the guards on shapes.
        wanted = zip(layout["size"], tensor.shape, strict=False) if layout else ()
        storage = "storage", tensor.untyped_storage()._cdata
        base: object = None
        if self._owners.setdefault(storage, tensor) is not tensor:
            base = base_of(tensor)
        elif layout and tensor._base is not None:  # Dynamo notes the sizes of a view's base too.
            base = tensor._base.dim() if None in layout["size"] else base_of(tensor)
        return (
            tensor.dim(),
            [size for static, size in wanted if static is not None],
            tensor.storage_offset() if layout else None,
            tensor.is_leaf,
            self._members(tensor),
            # A graph that writes to its inputs is compiled for those that overlap.
            (self._number(storage), base),
            described,
        )

    def _wrapper(self, tensor: Any) -> object:
        """For a DTensor, or the result of a collective. Their guards leave out the sizes."""
        names, metadata = tensor.__tensor_flatten__()
        inner = [getattr(tensor, name) for name in names]
        return (
            [tensor.shape, tensor.stride(), tensor.requires_grad, tensor.is_leaf],
            digest_without_tensors([metadata, inner]),
            [self._object(each, None) for each in inner],
        )

    def _number(self, identity: object) -> int:
        return self._first_seen.setdefault(identity, len(self._first_seen))


def _has_attributes(value: object) -> bool:
    """Not counting those that name code, nor torch's own, such as an operator's caches."""
    cls = type(value)
    if issubclass(cls, type | types.FunctionType | types.ModuleType) or not cls.__dictoffset__:
        return False
    return issubclass(cls, torch.Tensor | torch.nn.Module) or not cls.__module__.startswith(
        "torch."
    )
