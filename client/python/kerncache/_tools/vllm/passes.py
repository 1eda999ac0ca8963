"""Describes vLLM's passes by their settings alone.

The classes of those have methods that import the rest of vLLM, and transformers, so a search from
there would never be complete. A graph's key has vLLM's source anyway.
"""

from typing import Any

from kerncache._dependencies.fingerprint import PARTS_BY_CLASS
from kerncache._dependencies.instances import state_of

# What a pass notes of its last run, for vLLM's log.
_STATISTICS = {"_start_time", "_end_time", "matched_count", "selected_impls"}


def _pass_parts(value: Any) -> object:
    attributes = {name: each for name, each in vars(value).items() if name not in _STATISTICS}
    return _without_classes_of_settings(attributes)


def _without_classes_of_settings(value: Any) -> object:
    if type(value) is dict:
        return {name: _without_classes_of_settings(each) for name, each in value.items()}
    if type(value).__module__.startswith("vllm.config."):
        return [type(value).__qualname__, *map(_without_classes_of_settings, state_of(value))]
    return value


PARTS_BY_CLASS.update(
    {
        "vllm.compilation.passes.inductor_pass.InductorPass": _pass_parts,
        "vllm.compilation.passes.pass_manager.PostGradPassManager": _pass_parts,
        # vLLM's patch of AOTAutograd's key holds it, to look among the pieces that it has loaded.
        "vllm.compilation.backends.CompilerManager": lambda manager: None,
    }
)
