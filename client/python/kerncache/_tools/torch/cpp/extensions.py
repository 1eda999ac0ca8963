"""Sends the compiles of `torch.utils.cpp_extension` through `kerncache cc`."""

import os
from typing import Any

import torch

from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools import compiler_wrapper
from kerncache._tools.torch.internals import EXTENSIONS

# The sources that load_inline has made of its strings.
_written: set[str] = set()


class _BuildFile:
    """The step in which torch writes a build file whose compiles are to be cached."""


@EXTENSIONS.wraps("_write_ninja_file")
def _write_ninja_file(original: Function, *args: Any, **kwargs: Any) -> Any:
    refused = os.environ.get("TORCH_NO_COMPILER_WRAPPER") or torch.version.hip
    is_on = not refused and compiler_wrapper.command()
    with context.open(_BuildFile, _BuildFile() if is_on else None):
        return original(*args, **kwargs)


@EXTENSIONS.wraps("_maybe_write")
def _maybe_write(original: Function, filename: str, new_content: str) -> Any:
    if context.get(_BuildFile):
        directory = os.path.dirname(os.path.abspath(filename))
        generated = sorted(each for each in _written if os.path.dirname(each) == directory)
        new_content = compiler_wrapper.in_ninja_file(new_content, directory, generated)
    else:
        _written.add(os.path.abspath(filename))
    return original(filename, new_content)


# Newer releases use any ccache that is installed, whether or not the user has asked for it. It can
# return a stale CUDA object, so it is left out.
@EXTENSIONS.wraps("_wrap_compiler")
def _wrap_compiler(original: Function, compiler: str | list[str]) -> Any:
    if context.get(_BuildFile):
        return [compiler] if isinstance(compiler, str) else compiler
    return original(compiler)
