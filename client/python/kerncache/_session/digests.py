"""Spares a job the hashing of installed files that an earlier job has hashed.

The digest is stored in the daemon, under the files' paths, inodes, sizes and times of last change.
The kernel sets that time at every write, and no program can choose it. The builder of an image can,
so the digest of files whose times are whole seconds holds only while they stay mounted.
"""

import contextlib
import ctypes
import hashlib
import marshal
import os
import stat
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kerncache._client import run
from kerncache._client.transport import Key, Transport
from kerncache._hashing import config_hash
from kerncache._session import refresh
from kerncache._session.session import session
from kerncache._settings import CHECK

_SECOND = 10**9
# A second write within one tick of the file system's clock would leave the same time.
_MIN_AGE = 2 * _SECOND
_AT_FDCWD, _STATX_MNT_ID_UNIQUE = -100, 0x4000
_STATX = struct.Struct("=I140xQ104x")  # The fields that it has filled, and the id of the mount.


class Stamp(NamedTuple):
    inode: int
    size: int
    changed: int
    is_file: bool
    device: int


Stamps = Mapping[str, Stamp | None]


def stamp_of(path: str) -> Stamp | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    is_file = stat.S_ISREG(found.st_mode)
    return Stamp(found.st_ino, found.st_size, found.st_ctime_ns, is_file, found.st_dev)


def stamps_of(files: Iterable[str]) -> Stamps:
    return {path: stamp_of(path) for path in sorted(files)}


def recall(
    subject: str,
    files: Callable[[], Iterable[str]],
    compute: Callable[[], bytes],
    stamps: Stamps | None = None,
) -> bytes:
    """Returns what `compute` would. It must depend on nothing but the `files`.

    With their `stamps` from an earlier time, it may return what `compute` would have then.
    """
    stamps = stamps or stamps_of(files())
    if not (status := _status_of(stamps)):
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
    if stamps_of(files()) == stamps:
        session.link.attempt(store, quiet=True)  # A job that only hits needs no right to write.
    return digest


def of_file(path: str) -> str:
    state = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 16):
            state.update(block)
    return state.hexdigest()


def files_of_package(directory: str) -> Iterator[str]:
    """Without its bytecode and its C headers."""
    for entry in os.scandir(directory):
        if not entry.is_dir():
            yield entry.path
        elif entry.name not in ("__pycache__", "include"):
            yield from files_of_package(entry.path)


def _status_of(stamps: Stamps) -> str | None:
    """Returns None if equal stamps would not prove equal content."""
    found = {path: stamp for path, stamp in stamps.items() if stamp}
    if not found or max(each.changed for each in found.values()) > time.time_ns() - _MIN_AGE:
        return None
    in_images = {each.device: path for path, each in found.items() if each.changed % _SECOND == 0}
    if not all(mounts := list(map(_name_mount, in_images.values()))):
        return None
    # A device's number differs from one container to the next, so it does not count.
    rows = marshal.dumps([(path, *each[:3]) for path, each in found.items()], 2)
    return config_hash([rows, mounts])[:32]


def _name_mount(path: str) -> str | None:
    """No other mount has this name, ever. Linux can tell it from release 6.8 on."""
    answer = ctypes.create_string_buffer(_STATX.size)
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_MNT_ID_UNIQUE, answer)
        fields, mount = _STATX.unpack(answer.raw)
        if fields & _STATX_MNT_ID_UNIQUE:
            return f"{Path('/proc/sys/kernel/random/boot_id').read_text()}{mount}"
    return None
