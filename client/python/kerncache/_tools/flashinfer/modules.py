"""Sends the compiles of FlashInfer's modules through `kerncache cc`."""

from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._tools import compiler_wrapper

hook = Hook("FlashInfer's modules", {"flashinfer.jit.cpp_ext": ["generate_ninja_build_for_op"]})


@hook.wraps("generate_ninja_build_for_op")
def _generate(original: Function, name: str, *args: Any, **kwargs: Any) -> str:
    from flashinfer.jit import env

    return compiler_wrapper.in_ninja_file(
        original(name, *args, **kwargs), env.FLASHINFER_JIT_DIR / name, [env.FLASHINFER_GEN_SRC_DIR]
    )
