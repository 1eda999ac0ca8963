"""The run that this process belongs to. Its id and label travel in the environment."""

import contextlib
import contextvars
import functools
import itertools
import os
import sys
from collections.abc import Iterator

from kerncache._settings import LABEL, RUN

# The daemon's limits, in bytes.
_MAX_ID = 64
_MAX_LABEL = 128
_MAX_PLACE = 256

_is_outside = contextvars.ContextVar("is_outside", default=False)


def begin() -> None:
    """Makes this process the first of a run, unless it has inherited one."""
    if not RUN.get():
        RUN.export(f"{os.urandom(4).hex()} {_script_name(sys.orig_argv)}")


def label() -> str:
    """This run's label, or the one that it would have."""
    given = LABEL.get() or RUN.get().partition(" ")[2]
    return _fit(given or _script_name(sys.orig_argv), _MAX_LABEL)


def metadata() -> tuple[tuple[str, bytes], ...]:
    """What a call carries to count for the run. Empty outside one."""
    if _is_outside.get():
        return ()
    if label := LABEL.get():
        begin()
    run_id, _, own_label = RUN.get().partition(" ")
    label = label or own_label
    return (("kerncache-run-bin", _identity(run_id, label)),) if run_id and label else ()


@contextlib.contextmanager
def outside() -> Iterator[None]:
    """This thread's calls neither count for the run, nor give their entries its label."""
    token = _is_outside.set(True)
    try:
        yield
    finally:
        _is_outside.reset(token)


def _script_name(words: list[str]) -> str:
    """By the rule of `kerncache run`. A program such as torchrun is a script without a suffix."""
    name = ""
    for option, word in itertools.pairwise(words):
        if word == "-c":
            break
        if word.endswith((".py", ".sh")):
            return os.path.basename(word)
        if option == "-m" or not (name or word.startswith("-") or option in ("-W", "-X")):
            name = word
    return os.path.basename(name or "".join(words[:1])) or "job"


@functools.cache
def _identity(run_id: str, label: str) -> bytes:
    from kerncache.v1.cache_pb2 import RunIdentity

    try:
        directory = os.getcwd()
    except OSError:
        directory = ""
    return RunIdentity(
        id=_fit(run_id, _MAX_ID),
        label=_fit(label, _MAX_LABEL),
        host=_fit(os.uname().nodename, _MAX_PLACE),
        directory=_fit(directory, _MAX_PLACE),
    ).SerializeToString()


def _fit(text: str, size: int) -> str:
    valid = os.fsencode(text).decode(errors="backslashreplace")
    return valid.encode()[:size].decode(errors="ignore")
