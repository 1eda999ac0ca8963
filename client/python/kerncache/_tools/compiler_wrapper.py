"""Puts `kerncache cc` in front of the compilers that other tools run."""

import functools
import os
import re
import shlex
from collections.abc import Iterable

from kerncache._client import own_daemon
from kerncache._report import warn_once
from kerncache._session import refresh

_OTHER_LAUNCHERS = ("ccache", "distcc", "icecc", "kerncache", "sccache")

# The rules of PyTorch's build files, which FlashInfer's follow.
_COMPILE_RULE = re.compile(r"^( +command = )(?=(?:\$\w+_launcher )?\$(cxx|nvcc) .* -c )", re.M)
_VARIABLE = re.compile(r"^(\w+) =(.*)$", re.M)
_OBJECT = re.compile(r"^build ((?:\$.|[^$:])+): (?:cuda_)?compile ", re.M)


@functools.cache
def command() -> tuple[str, ...]:
    """Returns the words to put in front of a compiler, or none if this machine lacks them."""
    if program := own_daemon.find_program():
        return os.path.abspath(program), "cc"
    warn_once("cc", "not caching C++ and CUDA builds: no `kerncache cc` is on the PATH")
    return ()


def _declare_generated(paths: Iterable[str | os.PathLike[str]]) -> str:
    """Returns an assignment for a shell, which says that a tool wrote these files and directories.

    An object that holds their paths is then served elsewhere too.
    """
    return "KERNCACHE_GENERATED=" + shlex.quote(":".join(os.fspath(path) for path in paths))


def script(generated: Iterable[str | os.PathLike[str]], *words: str) -> str:
    """Returns a shell's line that runs the wrapper with these words, and then its own arguments."""
    return f'export {_declare_generated(generated)}; exec {shlex.join([*command(), *words])} "$@"'


def is_bare(compiler: str) -> bool:
    """Whether a command names a compiler alone, and so no launcher of the user's."""
    words = shlex.split(compiler)
    return len(words) == 1 and os.path.basename(words[0]) not in _OTHER_LAUNCHERS


def in_ninja_file(
    text: str, directory: str | os.PathLike[str], generated: Iterable[str | os.PathLike[str]] = ()
) -> str:
    """Returns a build file whose compiles go through the cache. Ninja will run in `directory`."""
    if not _COMPILE_RULE.search(text):
        raise LookupError("its build file has no rule that runs $cxx or $nvcc")
    if not command():
        return text
    launcher = f"{_declare_generated(generated)} {shlex.join(command())}".replace("$", "$$")
    variables = {name: value.strip() for name, value in _VARIABLE.findall(text)}

    def prefix(rule: re.Match[str]) -> str:
        start, compiler = rule.groups()
        is_free = is_bare(variables.get(compiler, "")) and not variables.get(f"{compiler}_launcher")
        return f"{start}{launcher} " if is_free else start

    for name in _OBJECT.findall(text):
        refresh.discard_if_outdated(os.path.join(directory, re.sub(r"\$(.)", r"\1", name)))
    return _COMPILE_RULE.sub(prefix, text)
