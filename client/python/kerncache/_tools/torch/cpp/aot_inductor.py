"""Sends AOTInductor's compiles through `kerncache cc`."""

import re
import shlex
from pathlib import Path
from typing import Any

from kerncache._hooks.wrapping import Function
from kerncache._session import context
from kerncache._tools import compiler_wrapper
from kerncache._tools.torch import internals, switches

# Comments that hold this job's paths. Each compile adds the last two to the file that it finds.
_PATH_COMMENT = re.compile(
    rb"^// (Triton kernels are embedded as comments in .*|(Compile|Link) cmd\n// .*)$", re.M
)


class _AotCompile:
    """The step in which AOTInductor builds a model."""


@internals.AOT_INDUCTOR.wraps("compile")
def _compile(original: Function, cls: Any, *args: Any, **kwargs: Any) -> Any:
    if not (internals.AOT_INDUCTOR.fits() and switches.anything() and compiler_wrapper.command()):
        return original(cls, *args, **kwargs)
    # A precompiled header would be made before any lookup, and hides the headers that it holds.
    no_header = internals.inductor_config.patch({"aot_inductor.precompile_headers": False})
    with context.open(_AotCompile, _AotCompile()), no_header:
        return original(cls, *args, **kwargs)


@internals.AOT_INDUCTOR.wraps("run_compile_cmd")
def _run(original: Function, cmd_line: str, cwd: str) -> Any:
    words = shlex.split(cmd_line)
    # A launcher of the user's would make the source the third word. The weights are in assembly.
    if not (context.get(_AotCompile) and "-c" in words and words[1].endswith(".cpp")):
        return original(cmd_line, cwd)
    source = Path(words[1])
    if "-g" not in words:  # A debugger must find the source, and `cwd` does not last.
        copy = Path(cwd, source.name)
        copy.write_bytes(_PATH_COMMENT.sub(b"", source.read_bytes()).rstrip() + b"\n")
        words[1:2] = [str(copy), "-iquote", str(source.parent)]
    script = compiler_wrapper.script([words[1], source.parent])
    return original(shlex.join(["/bin/sh", "-c", script, "sh", *words]), cwd)
