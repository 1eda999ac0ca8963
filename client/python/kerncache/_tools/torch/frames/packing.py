"""Pickles Dynamo's own objects, and refuses the user's.

Code and the names of Dynamo's globals are written as references, which a reader fills with its own.
"""

import dataclasses
import enum
import io
import marshal
import pickle
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from kerncache._dependencies.bytecode import code_digest
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import is_users
from kerncache._session import context
from kerncache._tools.torch import internals


@dataclasses.dataclass
class References:
    # What each global that Dynamo has installed is to be called.
    names: Mapping[str, str]
    code: Mapping[str, types.CodeType] = dataclasses.field(default_factory=dict)
    # Only for packing: see Trace.resumptions.
    resumptions: Mapping[int, tuple[Any, ...]] = dataclasses.field(default_factory=dict)


def pack(value: object, references: References) -> bytes:
    pickler = _Pickler(file := io.BytesIO(), references)
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UncheckableError(f"it holds something that cannot be stored: {error}") from None
    return file.getvalue()


def unpack(content: bytes, references: References) -> Any:
    with context.open(References, references):
        return pickle.loads(content)


def unpack_unresolved(content: bytes) -> Any:
    """Needs no live frame: where that would supply code, this gives the reference to it."""
    with context.open(References, References({})):
        return _Unresolving(io.BytesIO(content)).load()


class _Unresolving(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return (lambda *reference: reference) if found in (_live_code, _resumption) else found


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, references: References) -> None:
        super().__init__(file)
        self._references = references
        self._sources: dict[object, object] = {}

    def reducer_override(self, value: Any) -> Any:
        if type(value) is internals.dynamo_source.GlobalSource:
            name = value.global_name
            return _global, (self._references.names.get(name, name),)
        if isinstance(value, internals.guards_base.Source):
            # Its other attributes are caches, and its hash is this process's.
            fields: Any = dataclasses.fields(value)
            parts = {each.name: getattr(value, each.name) for each in fields}
            return _build, (type(value), {k: self._shared(v) for k, v in parts.items()})
        if isinstance(value, types.CodeType):
            return self._reduce_code(value)
        if isinstance(value, type | enum.Enum):  # A key of a dict, which pickle writes as its name.
            return NotImplemented
        is_named = isinstance(value, types.FunctionType | types.BuiltinFunctionType)
        module = value.__module__ if is_named else type(value).__module__
        is_state = isinstance(value, torch.Tensor | torch.nn.Module | torch.Generator)
        if is_state or is_users(module):
            name = value.__qualname__ if is_named else type(value).__qualname__
            raise UncheckableError(f"it holds the job's own {name}")
        return NotImplemented

    def _shared(self, part: Any) -> object:
        """Equal sources become one object, which is written, built and evaluated once."""
        if not isinstance(part, internals.guards_base.Source):
            return part
        return self._sources.setdefault((part, internals.source_name(part)), part)

    def _reduce_code(self, code: types.CodeType) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if resumption := self._references.resumptions.get(id(code)):
            return _resumption, resumption
        if self._references.code.get(digest := code_digest(code)) is code:
            return _live_code, (digest,)
        # The constants of Dynamo's code may be more than marshal knows.
        names = tuple(self._references.names.get(name, name) for name in code.co_names)
        return _code, (marshal.dumps(code.replace(co_consts=(), co_names=names)), code.co_consts)


def _references() -> References:
    references = context.get(References)
    assert references
    return references


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    """Without the constructor, which for some sources adds a guard to the trace."""
    source = object.__new__(cls)
    vars(source).update(fields)
    return source


def _global(name: str) -> Any:
    return internals.dynamo_source.GlobalSource(_references().names.get(name, name))


def _live_code(digest: str) -> types.CodeType:
    return _references().code[digest]


def _code(marshalled: bytes, constants: tuple[Any, ...]) -> types.CodeType:
    code: types.CodeType = marshal.loads(marshalled)
    names = tuple(_references().names.get(name, name) for name in code.co_names)
    return code.replace(co_consts=constants, co_names=names)


def _resumption(code: types.CodeType, line: int, key: tuple[Any, ...]) -> types.CodeType:
    """Torch must make it, for it looks up the original when it traces that in turn."""
    resumed: types.CodeType = internals.resume_execution.ContinueExecutionCache.lookup(
        code, code.co_firstlineno + line, *key
    )
    return resumed
