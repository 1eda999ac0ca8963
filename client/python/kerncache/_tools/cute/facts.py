"""What a trace of CuTe DSL depends on: its arguments, the code that ran, and patches to the DSL."""

import dataclasses
import functools
import inspect
import operator
import pkgutil
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, cast

from kerncache._dependencies.bytecode import with_inner_code
from kerncache._dependencies.callers import module_of_caller
from kerncache._dependencies.fingerprint import Fingerprinter, NeverRun
from kerncache._dependencies.instances import UncheckableError
from kerncache._dependencies.origin import is_users, module_of
from kerncache._dependencies.patches import Rules
from kerncache._dependencies.python_code import Recorder
from kerncache._hashing import config_hash
from kerncache._tools import packages

# The constants and tables of all its modules count, except those of the generated bindings.
_MODULES = (each.name for each in pkgutil.iter_modules(sys.modules["cutlass"].__path__))
_COMPILING = tuple(f"cutlass.{name}" for name in _MODULES if name != "_mlir")
patches = packages.follow_patches(Rules("cutlass", _COMPILING))

# What the DSL notes on a function as it decorates and rewrites it.
_BOOKKEEPING = ("_decorator_location", "_dsl_", "_original_code", "_preprocessed", "__")
_TYPING = ("typing", "types")
_NAME = operator.attrgetter("__qualname__")
_ADDRESS = re.compile(r"0x[0-9a-f]+")


def settings_of(dsl: Any) -> str:
    """Without the runtime's libraries, which are found again when an object is loaded."""
    settings = dsl.envar
    return config_hash(settings.cache_key_str().replace(settings.shared_libs or "", ""))


class _Fingerprinter(Fingerprinter):
    """Describes a function as it was written, although the DSL rewrites it when it first runs.

    One that `remembers` its digests is right for as long as none of the job's code runs.
    """

    def __init__(self, parameters: set[int], remembers: bool = False) -> None:
        self._parameters, self._remembers = parameters, remembers
        self._digests: dict[int, tuple[object, str]] = {}
        self._classes: dict[type, str] = {}
        self._loops = 0  # How often a class has led back to one that encloses it.
        self._enclosing: list[type] = []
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

    def _class_parts(self, cls: type) -> list[object]:
        if not is_users(cls.__module__):
            return super()._class_parts(cls)
        if cls in self._enclosing:
            self._loops += cls is not self._enclosing[-1]
            return [cls.__module__, cls.__qualname__]
        if (digest := self._classes.get(cls)) is None:
            loops, digest = self._loops, self._digest_class(cls)
            if self._remembers and self._loops == loops:
                self._classes[cls] = digest
        return [digest]

    def _digest_class(self, cls: type) -> str:
        """The same wherever the class is met, so that a lookup need describe it only once."""
        outer, self._known = self._known, {}
        self._enclosing.append(cls)
        try:
            namespace = getattr(sys.modules.get(cls.__module__), "__dict__", {})
            annotations = _annotations(inspect.get_annotations(cls), namespace)
            return self.describe([*super()._class_parts(cls), annotations])
        finally:
            self._enclosing.pop()
            self._known = outer

    def digest(self, value: object) -> str:
        if known := self._digests.get(id(value)):
            return known[1]
        self._first_seen.clear()
        digest = super().digest(value)
        if self._remembers:
            self._digests[id(value)] = value, digest
        return digest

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
            *(x for pair in marks.items() if not pair[0].startswith(_BOOKKEEPING) for x in pair),
            _annotations(function.__annotations__, function.__globals__),
            _other_dsl(marks),
        ]


def _other_dsl(marks: dict[str, Any]) -> str:
    """A function of `cute.experimental` has settings of its own."""
    cls = marks.get("_dsl_cls") or type(marks["_dsl_object"])
    return "" if cls.__name__ == "CuTeDSL" else f"{cls.__name__} {settings_of(cls._get_dsl())}"


def _annotations(annotations: dict[str, Any], namespace: dict[str, Any]) -> object:
    """The DSL reads them, as to tell a constant from a value at run time.

    One that is a string counts with the globals that it names.
    """
    values = list(annotations.values())
    for text in [each for each in values if type(each) is str]:
        values += map(namespace.get, _words_in(text))
    return " ".join([*annotations, *map(_spelled, values)])


_words_in = functools.cache(re.compile(r"\w+").findall)
_spelled_types: dict[int, tuple[object, str]] = {}


def _spelled(annotation: Any) -> str:
    """A class counts by its name, since the code that uses it has facts of its own."""
    if known := _spelled_types.get(id(annotation)):
        return known[1]
    if (cls := type(annotation)) is str or annotation is None:
        return ascii(annotation)
    if issubclass(cls, ModuleType):
        return str(annotation.__name__)
    if not (issubclass(cls, type) or cls.__module__ in _TYPING):
        return Fingerprinter().describe(annotation)
    text = _ADDRESS.sub("", repr(annotation))
    if "<locals>" not in text:  # A trace makes such classes anew.
        _spelled_types[id(annotation)] = annotation, text
    return text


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
        arguments = [args, kwargs, options]
        # The DSL rewrites each function once, unwatched, and perhaps for an earlier kernel.
        changes = [
            (place, NeverRun(value) if "preprocessor" in place.lower() else value)
            for place, value in packages.changes(patches)
        ]
        parameters = set(map(id, _flattened([args[1:], *kwargs.values()])))
        sources = {"arguments": lambda _: arguments, "patches": lambda _: changes}
        super().__init__(sources, lambda: _Fingerprinter(parameters))
        shared = _Fingerprinter(parameters, remembers=True)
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
