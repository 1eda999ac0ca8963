"""Has Dynamo build a stored frame's guards again, and says in words what they then check.

Such guards pass trivially, for they take what they expect from the live objects. The proof is that
their description equals the one that the maker had.
"""

import dataclasses
import enum
import functools
import logging
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

from kerncache._dependencies.fingerprint import ADDRESS, Fingerprinter
from kerncache._dependencies.instances import UncheckableError, native_base
from kerncache._dependencies.origin import is_users
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.state import objects
from kerncache._tools.triton.facts import kernel_behind

# The kinds whose text, value or guarded object tells all that they check. Any other, as of a newer
# torch, may keep what it expects in a closure.
_KNOWN = re.compile(
    r"(TYPE|BOOL|NONE|NOT_NONE|ID|EQUALS|CONSTANT|CONSTANT_SUBCLASS|FUNCTION|CLASS|MODULE|CLOSURE"
    r"|BUILTIN|TENSOR|RANGE_ITERATOR|DICT_KEYS|ORDERED_DICT_(KEYS|ORDER)|NO_TANGENT)_MATCH"
    r"|(DICT|SET)_(NOT_)?CONTAINS|HASATTR|NOT_PRESENT_IN_GENERIC_DICT|DICT_VERSION|SEQUENCE_LENGTH"
    r"|TUPLE_ITERATOR_LEN|DUPLICATE_INPUT|WEAKREF_ALIVE|MAPPING_KEYS_CHECK|DUAL_LEVEL|GRAD_MODE"
    r"|EMPTY_NN_MODULE_HOOKS_DICT|DETERMINISTIC_ALGORITHMS|GLOBAL_STATE|TORCH_FUNCTION_STATE"
    r"|DEFAULT_DEVICE|SHAPE_ENV|AUTOGRAD_SAVED_TENSORS_HOOKS|FX_ANNOTATION"
    r"|(FUNCTORCH_STACK|DISPATCH_KEY_SET|TENSOR_SUBCLASS_METADATA|DTENSOR_SPEC)_MATCH"
    r"|(FAKE_SCRIPT_TYPE|OPAQUE_OBJ_GUARD_FN|FAKE_TENSOR|COW_TENSOR|COUNT_ITERATOR)_MATCH"
    r"|LIST_REVERSEITERATOR_LEN"
)
# Their text has an address or a version. The object is described instead.
_BY_ADDRESS = ("ID_MATCH", "TYPE_MATCH", "FAKE_SCRIPT_TYPE_MATCH", "DICT_VERSION")
# The packages whose objects say in their repr all that Dynamo reads of them.
_DESCRIBED_BY_REPR = ("torch", "typing", "types", "re", "numpy", "builtins", "operator")
_NAMED_BY_ADDRESS = re.compile(r"(?<=_)\d{9,}\S*")
_LIVE_FIELDS = ("local_scope", "global_scope", "torch_function_mode_stack", "global_state_guard")


@dataclasses.dataclass
class Guards:
    """All of a frame's guards, without what they expect."""

    # Each is a source, the name of a method of Dynamo's GuardBuilder, and its arguments.
    checks: list[tuple[Any, str, dict[str, Any]]]
    # The other fields of Dynamo's OutputGraphGuardsState.
    state: dict[str, Any]
    shape_guards: Any

    @classmethod
    def of(cls, guards: list[Any], state: Any, shape_guards: Any) -> "Guards":
        sources: dict[tuple[Any, str], Any] = {}
        checks = []
        for guard in sorted(guards):
            if not _KNOWN.fullmatch(kind := kind_of(guard)):
                raise UncheckableError(f"{guard.name or 'it'} has a guard of the kind {kind}")
            arguments = dict(getattr(guard.create_fn, "keywords", {}))
            if kind in ("TENSOR_MATCH", "NOT_NONE_MATCH"):
                arguments.pop("value", None)  # The source leads to it.
            source = guard.originating_source
            source = sources.setdefault((source, guard.name), source)
            if kind != "SHAPE_ENV" or shape_guards:
                checks.append((source, kind, arguments))
        fields = {k: v for k, v in vars(state).items() if k not in (*_LIVE_FIELDS, "_guards")}
        layouts, tensors = state.input_source_to_sizes_strides, {}
        for source in (source for source, kind, _ in checks if kind == "TENSOR_MATCH"):
            if source in layouts:
                tensors[source] = {
                    k: internals.dynamo_guards.convert_to_concrete_values(layouts[source][k])
                    for k in ("size", "stride")
                }
        return cls(checks, fields | {"input_source_to_sizes_strides": tensors}, shape_guards)

    def build(
        self, frame: Frame, builtins: str, fingerprinter: Fingerprinter
    ) -> tuple[Any, list[str]]:
        """Returns Dynamo's guard manager and its description. `builtins` is a global's name."""
        guards = internals.guards_base.GuardsSet()
        for source, kind, arguments in self.checks:
            create = getattr(internals.dynamo_guards.GuardBuilder, kind)
            create = functools.partial(create, **arguments) if arguments else create
            guards.inner.add(internals.guards_base.Guard(source, create))
        live = {
            "local_scope": frame.locals,
            "global_scope": frame.globals,
            "torch_function_mode_stack": frame.modes,
            "global_state_guard": internals.convert_frame.initial_global_state,
            "_guards": guards,
            "name_of_builtins_dict_key_in_fglobals": builtins,
            "skip_guards_check": True,
        }
        output, options = internals.guards_output(self.state | live)

        log = logging.getLogger("torch._guards")
        # A guard that cannot be built for this frame is no error of the job's.
        was_disabled, log.disabled = log.disabled, True
        try:
            with internals.building_guards():
                built = _noting_manager()(
                    frame.code,
                    output,
                    frame.cache_entries,
                    frame.arguments["hooks"].guard_fail_fn,
                    shape_code_parts=self.shape_guards,
                    **options,
                )
                noted = vars(built).pop("objects", {})
                lines = [f"{name}: {_by_address(x, fingerprinter)}" for name, x in noted.items()]
        finally:
            log.disabled = was_disabled
        root = built.guard_manager.root
        lines += _describe(root)
        lines += (_line("", each) for each in root.get_epilogue_lambda_guards())
        return built.guard_manager, lines


def digest_without_tensors(value: object) -> str:
    """Dynamo reads no tensor's values, and does not look into a generator that already exists."""
    parts = {"torch.Tensor": objects.layout_of, "builtins.generator": lambda each: each.gi_code}
    return Fingerprinter(parts_by_class=parts).digest(value)


def kind_of(guard: Any) -> str:
    return str(getattr(guard.create_fn, "func", guard.create_fn).__name__)


@functools.cache
def _noting_manager() -> Any:
    class NotingManager(internals.dynamo_guards.CheckFunctionManager):  # type: ignore[misc, name-defined]
        def id_ref(self, obj: object, obj_str: str) -> int:
            self.__dict__.setdefault("objects", {})[obj_str] = obj
            return int(super().id_ref(obj, obj_str))

    return NotingManager


def _by_address(value: Any, fingerprinter: Fingerprinter) -> str:
    """Describes an object that a guard knows by its address. Dynamo may have read all of it."""
    cls: Any = type(value)
    if name := fingerprinter.of_code(value):
        return name
    if kernel_behind(value):
        return "a Triton kernel"  # Its source describes it.
    if isinstance(value, torch.nn.Module):
        return f"{fingerprinter.of_code(cls)} {fingerprinter.describe(vars(value))}"
    if isinstance(value, torch.Tensor):
        return str([objects.layout_of(value), value.device, value.stride(), value.storage_offset()])
    package, has_repr = cls.__module__.partition(".")[0], cls.__repr__ is not object.__repr__
    is_plain = (
        cls is object or isinstance(value, enum.Enum | functools.partial) or package == "logging"
    )
    if is_plain or (has_repr and package in _DESCRIBED_BY_REPR) or is_users(cls.__module__):
        return digest_without_tensors(value)
    for name, each in getattr(sys.modules.get(cls.__module__), "__dict__", {}).items():
        if each is value:
            return f"{cls.__module__}.{name}"
    if package == "torch" and native_base(cls) is object:  # Such as an autocast that wraps a model.
        return digest_without_tensors(value)
    raise UncheckableError(f"it uses a {cls.__qualname__}, which another process cannot name")


def _describe(root: Any) -> Iterator[str]:
    """A manager without guards counts too: it checks that its attribute or item exists."""
    managers = [root]
    while managers:
        source = (manager := managers.pop()).get_source()
        yield f"{source}: exists"
        for guard in manager.get_leaf_guards():
            yield _line(source, guard)
        managers += manager.get_child_managers()
        if hasattr(manager, "get_key_value_managers"):
            for pair in manager.get_key_value_managers().values():
                managers += filter(None, pair)


def _line(source: str, guard: Any) -> str:
    # One that relates many sources names all of them, at each.
    if (kind := type(guard).__name__) in _BY_ADDRESS or kind == "NO_TENSOR_ALIASING":
        return f"{source}: {kind}"
    text = " ".join(guard.verbose_code_parts()).replace(source, "")
    if kind == "LAMBDA_GUARD":
        text = _NAMED_BY_ADDRESS.sub("", "".join(guard.verbose_code_parts()).replace(source, ""))
    if " at 0x" in text:
        text = ADDRESS.sub("", text)
    # A set's order is the process's own.
    text = "".join(sorted(text)) if kind == "EQUALS_MATCH" and "{" in text else text.rstrip()
    if kind == "EQUALS_MATCH" and ("'" in text or '"' in text):  # It may be a secret.
        text = Fingerprinter().digest(text)
    return f"{source}: {kind} {text}"
