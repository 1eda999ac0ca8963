"""Says which stored values are too old for a job that has asked to make them again."""

import contextlib
import os
import shutil
import time

from kerncache._report import warn_once
from kerncache._session.kind import Kind

_emptied: dict[Kind, float] = {}
_imported = time.time()


def since(kind: Kind | None = None) -> float:
    """Returns the time before which nothing counts, or 0."""
    return max(_start_of_run(), _emptied.get(kind, 0.0) if kind else 0.0)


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


def _start_of_run() -> float:
    setting = os.environ.get("KERNCACHE_REFRESH", "")
    if setting != "1":
        if setting not in ("", "0"):
            warn_once("refresh", f"ignoring KERNCACHE_REFRESH={setting!r}, which is not 0 or 1")
        return 0.0
    try:
        return float(os.environ["KERNCACHE_REFRESH_SINCE"])
    except (KeyError, ValueError):
        return _imported
