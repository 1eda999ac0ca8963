"""Looks at the files of compilers, and remembers what it sees until one of them changes."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from kerncache._session import digests

_F = TypeVar("_F", bound=Callable[..., Any])

_stamps: dict[str, digests.Stamp | None] = {}
_digests: dict[str, str] = {}
_recalled: set[str] = set()
_memos: list[Any] = []


def remembered(function: _F) -> _F:
    """For a function that sees files only through this module."""
    _memos.append(memo := functools.cache(function))
    return cast(_F, memo)


def forget_if_changed() -> bool:
    """Returns whether anything has changed."""
    if all(digests.stamp_of(path) == stamp for path, stamp in _stamps.copy().items()):
        return False
    _stamps.clear()
    _digests.clear()
    _recalled.clear()
    for memo in _memos:
        memo.cache_clear()
    return True


@remembered
def generation() -> object:
    """Returns the same object until what was seen is forgotten."""
    return object()


def find_changed_since(time_ns: int) -> str | None:
    """Of the files that have been read."""
    stamps = _stamps.copy().items()
    return next((p for p, s in stamps if s and s.changed >= time_ns and s.is_file), None)


def watch(path: str) -> digests.Stamp | None:
    """Returns what it was like at the first look."""
    if (stamp := _stamps.get(path)) is None:
        stamp = _stamps.setdefault(path, digests.stamp_of(path))
    return stamp


@remembered
def listing(folder: str) -> frozenset[str]:
    watch(folder)
    try:
        return frozenset([*os.listdir(folder), os.curdir, os.pardir, ""])
    except (FileNotFoundError, NotADirectoryError):
        return frozenset()


@remembered
def find(folders: tuple[str, ...], name: str) -> list[str]:
    """All the files of that name, in the order of their folders."""
    if name.startswith(os.sep):
        paths = [name]
    else:
        paths = [each + name for each in _folders_with(folders, name.partition(os.sep)[0])]
    return [path for path in paths if (stamp := watch(path)) and stamp.is_file]


@remembered
def _folders_with(folders: tuple[str, ...], name: str) -> list[str]:
    return [os.path.join(folder, "") for folder in folders if name in listing(folder)]


def names_below(folder: str) -> Iterator[str]:
    for parent, _, names in os.walk(folder, followlinks=True):
        watch(parent)
        yield from (os.path.join(parent, name)[len(folder) :] for name in names)


def text(path: str) -> str:
    watch(path)
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        return file.read()


def digest(path: str) -> str:
    if not (known := _digests.get(path)):
        watch(path)
        known = _digests[path] = digests.of_file(path)
    return known


def recall_digests(paths: Iterable[str]) -> None:
    """Spares `digest` the reading of these files, if an earlier job has read the same ones."""
    stamps = {path: watch(path) for path in sorted(set(paths) - _recalled)}

    def read() -> bytes:
        return " ".join(map(digests.of_file, stamps)).encode()

    known = digests.recall("files", stamps.keys, read, stamps).decode().split()
    _digests.update(zip(stamps, known, strict=True))
    _recalled.update(stamps)
