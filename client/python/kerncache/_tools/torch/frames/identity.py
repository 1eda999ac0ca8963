"""Names for objects that hold across processes, where Dynamo relies on their addresses.

Within a process, Dynamo takes it that a class or a function stays as it is. So a class counts by
the methods of all its bases, and a function by its code, defaults and closure.
"""

import abc
import collections
import enum
import functools
import hashlib
import re
import sys
import types
from collections.abc import Iterable
from typing import Any

from kerncache._dependencies.bytecode import is_users, module_of, with_inner_code
from kerncache._dependencies.fingerprint import Fingerprinter, UncheckableError

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, slice, type(...)})

_HEAP_TYPE = 1 << 9  # Any other cannot be changed.
_MAX_ITEMS = 256
# Dynamo reads these of a class by itself.
_ALWAYS_READ = {"_fields", "_field_defaults", "__match_args__", "_dynamo_marked_static"}
_NATIVE_FUNCTIONS = (
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.WrapperDescriptorType,
    types.MethodWrapperType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
)
# The packages whose objects say in their repr all that Dynamo reads of them.
_DESCRIBED_BY_REPR = ("torch", "typing", "types", "re", "numpy", "builtins", "operator")


@functools.lru_cache(maxsize=8192)
def code_digest(code: types.CodeType) -> str:
    def constant(value: object) -> object:
        if isinstance(value, types.CodeType):
            return code_digest(value)
        return sorted(map(ascii, value)) if isinstance(value, frozenset) else value

    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    instructions = code.co_code, getattr(code, "co_exceptiontable", b"")
    return _digest([instructions, list(map(constant, code.co_consts)), arguments, names])


def is_toolchain(namespace: dict[str, Any]) -> bool:
    """Code that was made with `exec`, as a GraphModule's is, may be anybody's."""
    module = module_of(namespace)
    return module is not None and not is_users(module)


def _digest(parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


class Identities:
    """`words` are the names in the traced code, any of which may be a class's attribute."""

    def __init__(self, words: Iterable[str]) -> None:
        # The user's code that the names so far cover, by its digest.
        self.code: dict[str, types.CodeType] = {}
        self.words = {*words, *_ALWAYS_READ}
        self._known: dict[int, tuple[object, str]] = {}

    def cover(self, code: types.CodeType) -> str:
        if (digest := code_digest(code)) not in self.code:
            for each in with_inner_code(code):
                self.code.setdefault(code_digest(each), each)
        return digest

    def of_code(self, value: Any) -> str | None:
        """For a class, a module, or something that is called. Else None."""
        if known := self._known.get(id(value)):
            return known[1]
        cls = type(value)
        if cls is types.FunctionType:
            return self._remember(value, self._function_parts)
        if issubclass(cls, type):
            return self._remember(value, self._class_parts)
        if issubclass(cls, types.ModuleType):
            return f"module {value.__name__}"
        if cls is types.CodeType:
            return self.cover(value)
        if cls in _NATIVE_FUNCTIONS:
            return f"{getattr(value, '__module__', None)}.{value.__qualname__}"
        if cls is property:
            return str([self.outline(each) for each in (value.fget, value.fset, value.fdel)])
        if cls in (types.MethodType, staticmethod, classmethod):
            return f"{cls.__name__} {self.outline(value.__func__)}"
        if cls in (functools.partialmethod, functools.cached_property):
            return self.outline(
                [value.func, getattr(value, "args", ()), vars(value).get("keywords")]
            )
        if cls is functools._lru_cache_wrapper:
            return f"cached {self.outline(value.__wrapped__)}"
        return None

    def of_object(self, value: Any) -> str:
        """For one that a guard knows by its address. Dynamo may have read all of it."""
        import torch

        if name := self.of_code(value):
            return name
        cls = type(value)
        if isinstance(value, torch.nn.Module):
            return f"{self.of_code(cls)} {self.outline(vars(value))}"
        if isinstance(value, torch.Tensor):
            return str([value.shape, value.stride()])
        if _is_library_object(value) or is_users(cls.__module__):
            return Fingerprinter().digest(value)
        module = sys.modules.get(cls.__module__)
        for name, each in getattr(module, "__dict__", {}).items():
            if each is value:
                return f"{cls.__module__}.{name}"
        raise UncheckableError(f"it uses a {cls.__qualname__}, which another process cannot name")

    def virtual_subclasses(self) -> list[list[int]]:
        """Among the classes so far. `register` changes neither of the two that it relates."""
        classes = [each for each, _ in self._known.values() if isinstance(each, type)]
        registries = [each for each in classes if type(each) is abc.ABCMeta]
        return [[n for n, each in enumerate(classes) if issubclass(each, of)] for of in registries]

    def outline(self, value: Any, depth: int = 3) -> str:
        """Constants by value, containers by their items, and other objects by their class."""
        cls = type(value)
        if cls in ATOMS:
            return repr(value)
        if issubclass(cls, type):
            return f"{value.__module__}.{value.__qualname__}"
        if name := self.of_code(value):
            return name
        if cls.__module__ == "torch" and cls.__name__ != "Tensor" and _is_library_object(value):
            return repr(value)  # Such as a dtype.
        if issubclass(cls, enum.Enum):
            return f"{cls.__qualname__}.{value.name} {self.outline(value.value, depth - 1)}"
        if cls is functools.partial:
            return self.outline([value.func, value.args, value.keywords], depth)
        if cls is re.Pattern:
            return repr(value)
        if depth > 0 and (items := _items_of(value)) is not None and len(items) <= _MAX_ITEMS:
            parts = [self.outline(each, depth - 1) for each in items]
            return f"{cls.__name__}{sorted(parts) if cls in (set, frozenset) else parts}"
        return f"a {cls.__module__}.{cls.__qualname__}"

    def _remember(self, value: Any, parts_of: Any) -> str:
        name = f"{value.__module__}.{value.__qualname__}"
        self._known[id(value)] = value, name  # For a part that leads back here.
        texts = [getattr(value, each) for each in ("__name__", "__doc__") if each in self.words]
        digest = _digest([parts_of(value), texts])
        self._known[id(value)] = value, f"{name} {digest}"
        return f"{name} {digest}"

    def _function_parts(self, function: types.FunctionType) -> list[object]:
        from torch._dynamo import trace_rules

        cells = [each.cell_contents for each in function.__closure__ or () if _is_filled(each)]
        module = function.__globals__.get("__name__")
        defaults = [function.__defaults__, function.__kwdefaults__]
        parts = [module, self.cover(function.__code__), self.outline(defaults, depth=4)]
        if is_toolchain(function.__globals__):  # The rest of its closure is its own bookkeeping.
            return [*parts, *(self.of_code(x) for x in cells if type(x) is types.FunctionType)]
        return [
            *parts,
            list(map(self.outline, cells)),
            sorted(vars(function)),
            trace_rules.is_callable_allowed(function),
            trace_rules.is_callable_disallowed(function),
        ]

    def _class_parts(self, cls: Any) -> list[object]:
        if not cls.__flags__ & _HEAP_TYPE:
            return []
        parts: list[object] = [self.of_code(each) for each in (*cls.__bases__, type(cls))]
        if issubclass(cls, enum.Enum):
            parts += map(self.outline, cls.__members__.values())
        for name, member in sorted(vars(cls).items()):
            if not name.startswith("_"):
                parts.append(name)
            if isinstance(member, type) and name not in self.words:
                continue
            if name in self.words and is_users(cls.__module__):
                parts.append((name, self.outline(member)))
            elif not isinstance(member, _NATIVE_FUNCTIONS) and (code := self.of_code(member)):
                parts.append((name, code))
        return parts


def _items_of(value: Any) -> list[object] | None:
    """For the containers that Dynamo takes as constants where it has no source for them."""
    cls = type(value)
    if cls in (dict, collections.OrderedDict, types.MappingProxyType):
        return [each for pair in value.items() for each in pair]
    if cls in (list, set, frozenset) or issubclass(cls, tuple):
        return list(value)
    if getattr(vars(cls).get("__dataclass_params__"), "frozen", False):
        return [getattr(value, name, None) for name in cls.__dataclass_fields__]
    return None


def _is_library_object(value: object) -> bool:
    cls = type(value)
    if cls is object or isinstance(value, enum.Enum | functools.partial):
        return True
    if cls.__module__ == "logging":
        return True
    has_repr = cls.__repr__ is not object.__repr__
    return has_repr and cls.__module__.partition(".")[0] in _DESCRIBED_BY_REPR


def _is_filled(cell: types.CellType) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False
