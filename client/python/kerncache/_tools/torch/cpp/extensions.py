"""Sends the compiles of `torch.utils.cpp_extension` through `kerncache cc`."""

import os
from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._session import Scope
from kerncache._tools import compiler_wrapper as launcher

_MODULE = "torch.utils.cpp_extension"

builds = Hook("extensions")
HOOKS = (builds,)

_writing: Scope[bool] = Scope()


def _is_on() -> bool:
    import torch

    refused = os.environ.get("TORCH_NO_COMPILER_WRAPPER") or torch.version.hip
    return not refused and bool(launcher.command())


@builds.wraps(_MODULE, "_write_ninja_file")
def _write_ninja_file(original: Function, *args: Any, **kwargs: Any) -> Any:
    with _writing.open(_is_on()):
        return original(*args, **kwargs)


@builds.wraps(_MODULE, "_maybe_write")
def _maybe_write(original: Function, filename: str, new_content: str) -> Any:
    if _writing.current:
        new_content = launcher.in_ninja_file(new_content, os.path.dirname(filename))
    return original(filename, new_content)


# Newer releases put in front any ccache that they find. Being installed is not the user's choice of
# it, and it can return a stale CUDA object.
@builds.wraps(_MODULE, "_wrap_compiler", optional=True)
def _wrap_compiler(original: Function, compiler: str | list[str]) -> Any:
    if _writing.current:
        return [compiler] if isinstance(compiler, str) else compiler
    return original(compiler)
