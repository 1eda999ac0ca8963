"""Looks at the files of compilers, and remembers what it sees until one of them changes."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])


class _Stamp(NamedTuple):
    inode: int
    size: int
    changed: int


_stamps: dict[str, _Stamp | None] = {}
_memos: list[Any] = []


def remembered(function: _F) -> _F:
    """For a function that sees files only through this module."""
    _memos.append(memo := functools.cache(function))
    return cast(_F, memo)


def forget_if_changed() -> bool:
    """Returns whether anything has changed."""
    if all(_stamp(path) == stamp for path, stamp in _stamps.copy().items()):
        return False
    _stamps.clear()
    for memo in _memos:
        memo.cache_clear()
    return True


def find_changed_since(time_ns: int) -> str | None:
    """Of the files that have been read."""
    stamps = _stamps.copy().items()
    return next((p for p, s in stamps if s and s.changed >= time_ns and os.path.isfile(p)), None)


def watch(path: str) -> None:
    _stamps.setdefault(path, _stamp(path))


@remembered
def listing(folder: str) -> frozenset[str]:
    watch(folder)
    try:
        return frozenset([*os.listdir(folder), os.curdir, os.pardir, ""])
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()


def find(folders: tuple[str, ...], name: str) -> list[str]:
    """All the files of that name, in the order of their folders."""
    if os.path.isabs(name):  # The directories above it may change all the time.
        watch(name)
        return [name] if os.path.isfile(name) else []
    found = []
    for path in folders:
        for part in name.split(os.sep):
            if part not in listing(path):
                break
            path = os.path.join(path, part)
        else:
            found += [path] if os.path.isfile(path) else []
    return found


def names_below(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder, followlinks=True):
        watch(parent)
        yield from (os.path.join(parent, name)[len(folder) :] for name in names)


def text(path: str) -> str:
    watch(path)
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        return file.read()


@remembered
def digest(path: str) -> str:
    watch(path)
    state = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            state.update(block)
    return state.hexdigest()


def _stamp(path: str) -> _Stamp | None:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return _Stamp(stat.st_ino, stat.st_size, stat.st_ctime_ns)
