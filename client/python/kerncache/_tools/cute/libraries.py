"""The libraries that can take an object file in the place of what `cute.compile` returns.

Each has a directory of such files, which stays in use in front. Their keys are incomplete, and so
are not used here.
"""

import os
import sys
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from kerncache._hooks.names import Module
from kerncache._hooks.optional import optional_hook
from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools.cute.lowering import LOWERED
from kerncache._tools.shared_objects import discard_if_due

_QUACK = Module("quack.cache.jit")
_FLASHINFER = Module("flashinfer.jit.cute_dsl_core")
# The copies of FlashAttention-4: the module that compiles, and the one that has the directory.
_FLASH_ATTENTION = {
    "flash_attn.cute.interface": "flash_attn.cute.cache_utils",
    "vllm.vllm_flash_attn.cute.interface": "vllm.vllm_flash_attn.cute.cache_utils",
    "vllm.third_party.tml_fa4.interface": "vllm.third_party.tml_fa4.cache_utils",
    "sglang.kernels.ops.attention.flash_attn.cute.interface": "sglang.kernels.jit.cute_aot_cache",
}


quack = optional_hook("QuACK's kernels", _QUACK, ["_key_to_hash"], ["_compute_source_fingerprint"])
flashinfer = optional_hook(
    "FlashInfer's CuTe kernels",
    _FLASHINFER,
    ["JitSpecCuteDsl.try_load", "JitSpecCuteDsl.build"],
    ["JitSpecCuteDsl: symbol object_path"],
)
flash_attention = {
    caller: optional_hook(
        "FlashAttention-4" + " in tml_fa4" * ("tml" in caller),
        Module(module),
        ["JITPersistentCache._key_to_hash"],
        ["JITPersistentCache: cache_path"],
    )
    for caller, module in _FLASH_ATTENTION.items()
}


class _Export(NamedTuple):
    """The step in which FlashInfer builds a kernel."""

    symbol: str


def exported_name() -> str | None:
    """Returns the name under which the calling library exports its kernels, if it is one."""
    if export := context.get(_Export):
        return export.symbol
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module == _QUACK.module_name:
            return "func" if quack.fits() and _QUACK._state.CACHE_ENABLED else None
        if hook := flash_attention.get(module):
            is_off = os.environ.get("FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED") == "0"
            return "func" if hook.fits() and not is_off else None
    return None


@quack.wraps("_key_to_hash")
def _name_quacks_file(original: Function, key: Any) -> Any:
    name = original(key)
    directory = _QUACK.get_cache_path() / _QUACK._compute_source_fingerprint()
    discard_if_due(LOWERED, directory / f"{name}.o")
    return name


def _name_flash_attentions_file(original: Function, self: Any, key: Any) -> Any:
    name = original(self, key)
    discard_if_due(LOWERED, Path(self.cache_path, f"{name}.o"))
    return name


for _each in flash_attention.values():
    _each.wraps("_key_to_hash")(_name_flash_attentions_file)


@flashinfer.wraps("try_load")
def _load_flashinfers_file(original: Function, self: Any) -> Any:
    discard_if_due(LOWERED, self.object_path)
    return original(self)


@flashinfer.wraps("build")
def _build(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    with context.open(_Export, _Export(self.symbol)):
        return original(self, *args, **kwargs)
