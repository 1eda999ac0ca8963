"""Pickles Dynamo's own objects, and refuses the user's.

Code and the names of Dynamo's globals are written as references, which a reader fills with its own.
"""

import dataclasses
import enum
import importlib
import io
import marshal
import pickle
import traceback
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch

from kerncache._dependencies.bytecode import code_digest
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import is_users, module_of
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames import lines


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


@dataclasses.dataclass
class _Globals:
    """Code that makes a function has that function's globals among its constants."""

    module: str

    @classmethod
    def standing_for(cls, constant: object) -> object:
        module = module_of(constant) if type(constant) is dict else None
        return cls(module) if module else constant

    def __reduce__(self) -> tuple[Any, ...]:
        return _globals_of, (self.module,)


class _Unresolving(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        is_live = found in (_live_code, _resumption, _globals_of)
        return (lambda *reference: reference) if is_live else found


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, references: References) -> None:
        super().__init__(file)
        self._references = references
        self._sources: dict[object, object] = {}

    def reducer_override(self, value: Any) -> Any:
        sources = internals.dynamo_source
        if type(value) in (sources.GlobalSource, sources.GlobalWeakRefSource):
            name = value.global_name
            return _global, (type(value), self._references.names.get(name, name))
        if isinstance(value, internals.guards_base.Source):
            # Its other attributes are caches, and its hash is this process's.
            fields: Any = dataclasses.fields(value)
            parts = {each.name: getattr(value, each.name) for each in fields}
            return _build, (type(value), {k: self._shared(v) for k, v in parts.items()})
        if isinstance(value, types.CodeType):
            return self._reduce_code(value)
        if isinstance(value, traceback.FrameSummary):
            return self._reduce_place(value)
        if isinstance(value, type | enum.Enum):  # A key of a dict, which pickle writes as its name.
            return NotImplemented
        if _is_made_by_dynamo(value):
            return _function, (marshal.dumps(value.__code__), value.__module__)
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

    def _reduce_place(self, place: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        for code in self._references.code.values():
            is_in_file = code.co_filename == place.filename
            if is_in_file and (offset := lines.offset_of(code, place.lineno)) is not None:
                return _place, (code, offset, place.name)
        return traceback.FrameSummary, (place.filename, place.lineno, place.name)

    def _reduce_code(self, code: types.CodeType) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if resumption := self._references.resumptions.get(id(code)):
            return _resumption, resumption
        if self._references.code.get(digest := code_digest(code)) is code:
            return _live_code, (digest,)
        # The constants of Dynamo's code may be more than marshal knows.
        names = tuple(self._references.names.get(name, name) for name in code.co_names)
        constants = tuple(map(_Globals.standing_for, code.co_consts))
        return _code, (marshal.dumps(code.replace(co_consts=(), co_names=names)), constants)


def _is_made_by_dynamo(value: Any) -> bool:
    """Its code has functions such as `lambda: None` among its constants."""
    return (
        type(value) is types.FunctionType
        and str(value.__globals__.get("__name__")).startswith("torch._dynamo.")
        and "<locals>" in value.__qualname__
        and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    )


def _function(marshalled: bytes, module: str) -> types.FunctionType:
    return types.FunctionType(marshal.loads(marshalled), _globals_of(module))


def _globals_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def _references() -> References:
    references = context.get(References)
    assert references
    return references


def _build(cls: Any, fields: dict[str, Any]) -> Any:
    """Without the constructor, which for some sources adds a guard to the trace."""
    source = object.__new__(cls)
    vars(source).update(fields)
    return source


def _global(cls: Any, name: str) -> Any:
    return cls(_references().names.get(name, name))


def _live_code(digest: str) -> types.CodeType:
    return _references().code[digest]


def _code(marshalled: bytes, constants: tuple[Any, ...]) -> types.CodeType:
    code: types.CodeType = marshal.loads(marshalled)
    names = tuple(_references().names.get(name, name) for name in code.co_names)
    return code.replace(co_consts=constants, co_names=names)


def _place(code: types.CodeType, offset: int, name: str) -> traceback.FrameSummary:
    line = lines.line_at(code, offset)
    return traceback.FrameSummary(code.co_filename, line, name, lookup_line=False)


def _resumption(code: types.CodeType, offset: int | None, key: tuple[Any, ...]) -> types.CodeType:
    """Torch must make it, for it looks up the original when it traces that in turn."""
    resumed: types.CodeType = internals.resume_execution.ContinueExecutionCache.lookup(
        code, lines.line_at(code, offset), *key
    )
    return resumed
