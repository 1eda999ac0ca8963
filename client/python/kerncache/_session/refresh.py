"""Says which stored values are too old for a job that has asked to make them again."""

import contextlib
import os
import shutil
import time

from kerncache._session.kind import Kind
from kerncache._settings import REFRESH, REFRESH_SINCE

_emptied: dict[Kind, float] = {}
_imported = time.time()


def since(kind: Kind | None = None) -> float:
    """Returns the time before which nothing counts, or 0."""
    start_of_run = (REFRESH_SINCE.get() or _imported) if REFRESH.get() else 0.0
    return max(start_of_run, _emptied.get(kind, 0.0) if kind else 0.0)


def empty(kind: Kind) -> None:
    """From now on, this process makes the values of one kind again."""
    _emptied[kind] = time.time()


def is_outdated(path: str | os.PathLike[str]) -> bool:
    """Whether a file or directory of a local cache is older than this run's refresh."""
    if start := since():
        with contextlib.suppress(OSError):
            return os.stat(path).st_mtime < start
    return False


def discard_if_outdated(path: str | os.PathLike[str]) -> None:
    if is_outdated(path):
        discard(path)


def discard(path: str | os.PathLike[str]) -> None:
    """Removes a file or directory of a local cache, which other workers may be removing too."""
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            os.remove(path)
