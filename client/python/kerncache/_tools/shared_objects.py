"""Shares what a C or C++ compiler makes, for whichever tool runs it."""

import ctypes
import functools
import secrets
from collections.abc import Callable
from pathlib import Path

from kerncache._dependencies.native import Build
from kerncache._hashing import config_hash
from kerncache._session import Artifact, Files, Item, Kind, Lookup, refresh, session

_known: set[Path] = set()


def is_due_for_check(kind: Kind, path: Path) -> bool:
    """Says yes once for each file of a tool's directory: a process can load a path only once."""
    is_due = kind.is_checked() and path not in _known
    _known.add(path)
    return is_due


def discard_if_due(kind: Kind, path: Path) -> None:
    """Removes a tool's own file or directory where it would hide a refresh or a check."""
    if is_due_for_check(kind, path) or refresh.is_outdated(path):
        refresh.discard(path)


def build_once(
    kind: Kind,
    prefix: str,
    environment: Callable[[], dict[str, str]],
    build: Build,
    target: Path,
    make: Callable[[], object],
    local: bytes | None = None,
) -> Lookup:
    """Leaves a shared object at `target`. Only one that has loaded is published or taken.

    `local` is the tool's own copy, if that is to be checked.
    """

    @functools.cache
    def describe() -> Item:
        details = build.details
        return Item(f"{prefix}/{config_hash(details)[:32]}", environment(), details, build.observe)

    def dump(_: object) -> Artifact:
        ctypes.CDLL(str(target))
        return Artifact({"": target.read_bytes()}, build.facts())

    def load(files: Files) -> None:
        # Other workers may use this directory. The loader knows a file by its inode, so it will not
        # load this one again under its final name.
        trial = target.with_name(f".{secrets.token_hex(8)}.so")
        try:
            trial.write_bytes(files[""])
            trial.chmod(0o755)
            ctypes.CDLL(str(trial))
            trial.rename(target)
        finally:
            trial.unlink(missing_ok=True)

    session.make_once(kind, describe, make, dump, load, {"": local} if local else None)
    return session.lookup(kind, describe)
