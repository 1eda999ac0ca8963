"""What a trace of CuTe DSL depends on: its arguments, the code that ran, and patches to the DSL."""

import dataclasses
import functools
import inspect
import operator
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, cast

from kerncache._dependencies.bytecode import with_inner_code
from kerncache._dependencies.callers import module_of_caller
from kerncache._dependencies.fingerprint import Fingerprinter
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import is_users, module_of
from kerncache._dependencies.patches import Patches, Rules
from kerncache._dependencies.python_code import Recorder
from kerncache._hooks import imports
from kerncache._tools import packages
from kerncache._tools.torch import internals

_RULES = Rules(
    "cutlass",
    compiling=("cutlass.base_dsl", "cutlass.cute", "cutlass.cutlass_dsl", "cutlass.pipeline"),
    version_of=internals.C._dynamo.guards.dict_version if "torch._C" in sys.modules else dict.copy,
)
patches = Patches(_RULES, is_late=imports.was_imported_unseen("cutlass"))
imports.around_imports("cutlass", patches.own_changes)

# What the DSL notes on a function as it decorates and rewrites it.
_BOOKKEEPING = ("_decorator_location", "_dsl_", "_original_code", "_preprocessed", "__")
_TYPING = ("typing", "types")
_NAME = operator.attrgetter("__qualname__")
_ADDRESS = re.compile(r"0x[0-9a-f]+")


class _Fingerprinter(Fingerprinter):
    """Describes a function as it was written, although the DSL rewrites it when it first runs."""

    def __init__(self, parameters: set[int], keeps_classes: bool = False) -> None:
        self._parameters, self._keeps_classes = parameters, keeps_classes
        self._classes: dict[type, str] = {}
        self._enclosing: set[type] = set()
        self._first_seen: dict[int, int] = {}
        self.decorated: dict[FunctionType, None] = {}
        super().__init__(
            parts_by_class={
                "cutlass.cute.runtime._Tensor": self._tensor_parts,
                "cutlass.cute.runtime._Pointer": self._type_of,
                **dict.fromkeys(["nanobind.nb_func", "nanobind.nb_method"], _NAME),
                # Two sizes that are the same object must be equal at each launch.
                "cutlass.cute.typing.SymInt": lambda size: [vars(size), self._number(id(size))],
            }
        )

    def _number(self, identity: int) -> int:
        return self._first_seen.setdefault(identity, len(self._first_seen))

    def _type_of(self, value: Any) -> object:
        """Of a parameter, a trace sees neither the address nor the dynamic sizes."""
        if id(value) not in self._parameters:
            raise UncheckableError("it holds a tensor or a pointer that is no parameter")
        return value.__cache_key__

    def _tensor_parts(self, tensor: Any) -> object:
        parts = [self._type_of(tensor), _ADDRESS.sub("", str(tensor)), tensor._use_32bit_stride]
        if held := vars(tensor).get("_tvm_ffi_tensor"):
            parts += str(held.dtype), held.device.type, self._number(held.device.index)
        return parts

    def _parts(self, value: Any) -> Iterable[object]:
        if not (issubclass(type(value), type) and is_users(value.__module__)):
            return super()._parts(value)
        if value in self._enclosing:
            return [value.__module__, value.__qualname__]
        if (digest := self._classes.get(value)) is None:
            digest = self._digest_class(value)
            if self._keeps_classes:
                self._classes[value] = digest
        return [digest]

    def _digest_class(self, cls: type) -> str:
        """The same wherever the class is met, so that a lookup need describe it only once."""
        outer, self._known = self._known, {}
        self._enclosing.add(cls)
        try:
            namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
            annotations = _annotations(inspect.get_annotations(cls), namespace)
            return self.describe([*super()._parts(cls), annotations])
        finally:
            self._enclosing.remove(cls)
            self._known = outer

    def digest(self, value: object) -> str:
        self._first_seen.clear()
        return super().digest(value)

    def _function_parts(self, function: FunctionType) -> list[object]:
        marks = vars(function)
        if "_decorator_kind" not in marks or not is_users(function.__globals__.get("__name__")):
            return super()._function_parts(function)
        self.decorated[function] = None
        code = marks.get("_original_code", function.__code__)
        written = FunctionType(code, function.__globals__, closure=function.__closure__)
        written.__defaults__, written.__kwdefaults__ = (
            function.__defaults__,
            function.__kwdefaults__,
        )
        return [
            *super()._function_parts(written),
            {name: each for name, each in marks.items() if not name.startswith(_BOOKKEEPING)},
            _annotations(function.__annotations__, function.__globals__),
        ]


def _annotations(annotations: dict[str, Any], namespace: dict[str, Any]) -> object:
    """The DSL reads them, as to tell a constant from a value at run time.

    One that is a string counts with the globals that it names.
    """
    values = list(annotations.values())
    for text in [each for each in values if type(each) is str]:
        values += map(namespace.get, re.findall(r"\w+", text))
    return " ".join([*annotations, *(_ADDRESS.sub("", _spelled(each)) for each in values)])


def _spelled(annotation: Any) -> str:
    """A class counts by its name, since the code that uses it has facts of its own."""
    if issubclass(type(annotation), ModuleType):
        return str(annotation.__name__)
    is_type = issubclass(type(annotation), type) or type(annotation).__module__ in _TYPING
    return repr(annotation) if is_type else Fingerprinter().describe(annotation)


def _flattened(value: object) -> Iterator[object]:
    if dataclasses.is_dataclass(type(value)):
        value = [getattr(value, field.name) for field in dataclasses.fields(cast(Any, value))]
    if issubclass(type(value), list | tuple):
        yield from (leaf for each in cast(list[object], value) for leaf in _flattened(each))
    else:
        yield value


class TraceFacts(Recorder):
    """It adds two facts: "arguments", which are those of `cute.compile`, and "patches"."""

    _met: _Fingerprinter

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], options: object) -> None:
        arguments, changes = [args, kwargs, options], packages.changes(patches)
        parameters = set(map(id, _flattened([args[1:], *kwargs.values()])))
        sources = {"arguments": lambda _: arguments, "patches": lambda _: changes}
        super().__init__(sources, lambda: _Fingerprinter(parameters))
        shared = _Fingerprinter(parameters, keeps_classes=True)
        # Like `observe`, for as long as none of the job's code runs.
        self.observe_before_tracing = functools.cache(Recorder(sources, lambda: shared).observe)

    def on_call(self, frame: FrameType) -> None:
        # The DSL runs each rewritten definition in a copy of its globals, and keeps only its code.
        is_definition = frame.f_code.co_name == "<module>" and not module_of(frame.f_globals)
        if not (is_definition and module_of_caller(frame).startswith("cutlass.")):
            super().on_call(frame)

    def _may_change(self, fact: str) -> bool:
        """A trace may set attributes of the kernel's object, which its library then drops."""
        return fact not in ("arguments", "patches")

    def _add_by_name(self, code: CodeType, namespace: dict[str, Any]) -> None:
        rewritten = (
            each
            for function in self._met.decorated
            if function.__globals__ is namespace
            for each in with_inner_code(function.__code__)
        )
        if any(each is code for each in rewritten) and (module := module_of(namespace)):
            self.add(f"source {module}")  # The DSL has compiled it from the file.
        else:
            super()._add_by_name(code, namespace)
