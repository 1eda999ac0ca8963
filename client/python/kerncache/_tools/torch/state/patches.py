"""Follows what a job changes in torch. It is loaded with torch, before the job can change that."""

import dataclasses
import sys
from typing import Any

from kerncache._dependencies.origin import VLLM_PASSES, is_code, users_code_in
from kerncache._dependencies.patches import Patch, Patches, Rules
from kerncache._hooks import imports
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.state import operators
from kerncache._tools.triton import facts as triton_facts

_RULES = Rules(
    "torch",
    compiling=(
        "torch._decomp", "torch._functorch", "torch._inductor", "torch._prims", "torch._refs",
    ),
    patching=(
        "torch._compile", "torch._dynamo", "torch.compiler", "torch.fx", "torch.optim.optimizer",
    ),
    is_registered=lambda key: bool(operators.qualified_name(key)),
    version_of=internals.C._dynamo.guards.dict_version,
)  # fmt: skip
_patches = Patches(_RULES, is_late=imports.was_imported_unseen("torch"))
own_changes = _patches.own_changes
imports.around_imports("torch", own_changes)

# `make_fallback` uses only code of torch's, so if it was called before now, only this would tell.
_early_fallbacks = []
if internals.lowering.module_name in sys.modules:
    _early_fallbacks = [Patch("fallbacks", sorted(map(str, internals.lowering.fallbacks)))]


@dataclasses.dataclass(frozen=True)
class InnerCompiler:
    """A function of the user's that `compile_fx` calls in the place of Inductor's own."""

    function: object


def find_patches(decompositions: dict[Any, Function]) -> dict[str, Patch]:
    """By place, those that bear on torch's own operators. `decompositions` are one compile's."""
    found = [*_patches.find(), *operators.overrides(), *_early_fallbacks, *triton_facts.patches()]
    for op, function in decompositions.items():
        if operators.users_code(function):
            found.append(Patch(f"decompositions[{op}]", function, op))
    # vLLM patches Dynamo only while it traces, to list the files that a model is written in.
    found = [x for x in found if not (x.place.startswith("torch._dynamo") and _is_vllms(x))]
    return {each.place: each for each in found if not operators.foreign_name(each.key)}


def entries_for(operator: str) -> list[object]:
    """Those that the job has made for an operator outside torch, such as its lowering."""
    found = (each for each in _patches.edits() if operators.foreign_name(each.key) == operator)
    return [(each.place, each.value) for each in found]


def outline(patch: Patch) -> object:
    """Of a function, only its code. The rest matters only if it runs, and is then recorded."""
    is_called = is_code(patch.value) and not isinstance(patch.value, type)
    held: list[Any] = users_code_in(patch.value) if is_called else []
    if _is_vllms(patch):
        held = [patch.value]
    return patch.place, [getattr(each, "__code__", each.__name__) for each in held] or patch.value


def _is_vllms(patch: Patch) -> bool:
    return str(getattr(patch.value, "__globals__", {}).get("__name__")).startswith(VLLM_PASSES)


@internals.PATCHES.wraps("compile_fx")
def _note_inner_compiler(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    inner = args[2] if len(args) > 2 else kwargs.get("inner_compile")
    with context.open(InnerCompiler, InnerCompiler(inner) if users_code_in(inner) else None):
        return original(*args, **kwargs)
