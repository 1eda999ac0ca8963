"""Spares a job the hashing of installed files that an earlier job has hashed.

The digest is stored in the daemon, under the files' paths, inodes, sizes and times of last change.
The kernel sets that time at every write, and no program can choose it.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator

from kerncache._client import run
from kerncache._client.transport import Key, Transport
from kerncache._hashing import config_hash
from kerncache._session import refresh
from kerncache._session.session import session
from kerncache._settings import CHECK

_SECOND = 10**9
# A second write within one tick of the file system's clock would leave the same time.
_MIN_AGE = 2 * _SECOND


def recall(subject: str, files: Callable[[], Iterable[str]], compute: Callable[[], bytes]) -> bytes:
    """Returns what `compute` would. It must depend on nothing but the `files`."""
    if not (status := _status_of(files())):
        return compute()
    key = Key(f"{subject}/{status}", kind="digest")

    def fetch(transport: Transport) -> bytes | None:
        request = transport.request(key)
        request.peek = True  # It is no compile, so it counts as neither hit nor miss.
        value = transport.fetch(request)
        return value.files.get("") if value else None

    def store(transport: Transport) -> None:
        with run.outside():  # Another host has no use for it.
            transport.store(transport.key(key), {"": digest}, cost=0, fields=None)

    if not (refresh.since() or CHECK.get()) and (known := session.link.attempt(fetch)):
        return known
    digest = compute()
    if _status_of(files()) == status:
        session.link.attempt(store, quiet=True)  # A job that only hits needs no right to write.
    return digest


def files_of_package(directory: str) -> Iterator[str]:
    """Without its bytecode and its C headers."""
    for entry in os.scandir(directory):
        if not entry.is_dir():
            yield entry.path
        elif entry.name not in ("__pycache__", "include"):
            yield from files_of_package(entry.path)


def _status_of(files: Iterable[str]) -> str | None:
    """Returns None if equal status would not prove equal content."""
    try:
        found = {path: os.stat(path) for path in sorted(files)}
    except OSError:
        return None
    times = [each.st_ctime_ns for each in found.values()]
    # Images such as SquashFS keep whole seconds, and their builders often choose the time.
    if not times or any(each % _SECOND == 0 for each in times):
        return None
    if max(times) > time.time_ns() - _MIN_AGE:
        return None
    rows = [(path, each.st_ino, each.st_size, each.st_ctime_ns) for path, each in found.items()]
    return config_hash(ascii(rows))[:32]
