"""Has Dynamo build a stored frame's guards again, and says in words what they then check.

Such guards pass trivially, for they take what they expect from the live objects. The proof is that
their description equals the one that the maker had.
"""

import dataclasses
import functools
import logging
import re
from collections.abc import Iterator
from typing import Any

from kerncache._dependencies.fingerprint import ADDRESS, UncheckableError
from kerncache._tools.torch.frames.frame import Frame
from kerncache._tools.torch.frames.identity import Identities

# The kinds whose text, value or guarded object tells all that they check. Any other, as of a newer
# torch or for a tensor subclass, may keep what it expects in a closure.
_KNOWN = re.compile(
    r"(TYPE|BOOL|NONE|NOT_NONE|ID|EQUALS|CONSTANT|CONSTANT_SUBCLASS|FUNCTION|CLASS|MODULE|CLOSURE"
    r"|BUILTIN|TENSOR|RANGE_ITERATOR|DICT_KEYS|ORDERED_DICT_(KEYS|ORDER)|NO_TANGENT)_MATCH"
    r"|(DICT|SET)_(NOT_)?CONTAINS|HASATTR|NOT_PRESENT_IN_GENERIC_DICT|DICT_VERSION|SEQUENCE_LENGTH"
    r"|TUPLE_ITERATOR_LEN|DUPLICATE_INPUT|WEAKREF_ALIVE|MAPPING_KEYS_CHECK|DUAL_LEVEL|GRAD_MODE"
    r"|EMPTY_NN_MODULE_HOOKS_DICT|DETERMINISTIC_ALGORITHMS|GLOBAL_STATE|TORCH_FUNCTION_STATE"
    r"|DEFAULT_DEVICE|SHAPE_ENV|AUTOGRAD_SAVED_TENSORS_HOOKS|FX_ANNOTATION"
)
# Their text has an address or a version. The object is described instead.
_BY_ADDRESS = ("ID_MATCH", "TYPE_MATCH", "DICT_VERSION")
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
        from torch._dynamo.guards import convert_to_concrete_values

        sources: dict[tuple[Any, str], Any] = {}
        checks = []
        for guard in sorted(guards):
            if not _KNOWN.fullmatch(kind := guard.create_fn_name()):
                raise UncheckableError(f"{guard.name or 'it'} has a guard of the kind {kind}")
            arguments = dict(getattr(guard.create_fn, "keywords", {}))
            if kind in ("TENSOR_MATCH", "NOT_NONE_MATCH"):
                arguments.pop("value", None)  # The source leads to it.
            source = sources.setdefault(
                (guard.originating_source, guard.name), guard.originating_source
            )
            if kind != "SHAPE_ENV" or shape_guards:
                checks.append((source, kind, arguments))
        fields = {k: v for k, v in vars(state).items() if k not in (*_LIVE_FIELDS, "_guards")}
        layouts, tensors = state.input_source_to_sizes_strides, {}
        for source in (source for source, kind, _ in checks if kind == "TENSOR_MATCH"):
            if source in layouts:
                tensors[source] = {
                    k: convert_to_concrete_values(layouts[source][k]) for k in ("size", "stride")
                }
        return cls(checks, fields | {"input_source_to_sizes_strides": tensors}, shape_guards)

    def build(self, frame: Frame, builtins: str, identities: Identities) -> tuple[Any, list[str]]:
        """Returns Dynamo's guard manager and its description. `builtins` is a global's name."""
        import torch
        from torch._dynamo import convert_frame
        from torch._dynamo.guards import GuardBuilder
        from torch._dynamo.output_graph import OutputGraphCommon, OutputGraphGuardsState
        from torch._guards import Guard, GuardsSet

        guards = GuardsSet()
        for source, kind, arguments in self.checks:
            create = getattr(GuardBuilder, kind)
            guards.inner.add(
                Guard(source, functools.partial(create, **arguments) if arguments else create)
            )
        live = {
            "local_scope": frame.locals,
            "global_scope": frame.globals,
            "torch_function_mode_stack": frame.modes,
            "global_state_guard": convert_frame.initial_global_state,
            "_guards": guards,
            "name_of_builtins_dict_key_in_fglobals": builtins,
            "skip_guards_check": True,
        }
        state = OutputGraphGuardsState(**self.state | live)
        output = OutputGraphCommon(state)
        vars(output).update(vars(state))

        log = logging.getLogger("torch._guards")
        # A guard that cannot be built for this frame is no error of the job's.
        was_disabled, log.disabled = log.disabled, True
        try:
            with torch._C.DisableTorchFunction():
                built = _noting_manager()(
                    frame.code,
                    output,
                    frame.cache_entries,
                    frame.arguments["hooks"].guard_fail_fn,
                    shape_code_parts=self.shape_guards,
                )
                objects = vars(built).pop("objects", {})
                lines = [f"{name}: {identities.of_object(each)}" for name, each in objects.items()]
        finally:
            log.disabled = was_disabled
        root = built.guard_manager.root
        lines += _describe(root)
        lines += (_line("", each) for each in root.get_epilogue_lambda_guards())
        return built.guard_manager, lines


@functools.cache
def _noting_manager() -> Any:
    from torch._dynamo.guards import CheckFunctionManager

    class NotingManager(CheckFunctionManager):  # type: ignore[misc]
        def id_ref(self, obj: object, obj_str: str) -> int:
            self.__dict__.setdefault("objects", {})[obj_str] = obj
            return int(super().id_ref(obj, obj_str))

    return NotingManager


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
    if " at 0x" in text:
        text = ADDRESS.sub("", text)
    # A set's order is the process's own.
    is_unordered = kind == "EQUALS_MATCH" and "{" in text
    return f"{source}: {kind} {''.join(sorted(text)) if is_unordered else text.rstrip()}"
