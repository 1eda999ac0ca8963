"""Stores a directory as one entry, and brings it back whole or not at all."""

import contextlib
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from kerncache._client.transport import PIECE_SIZE, Fields, Key, Transport, duration, split_files
from kerncache._errors import ignoring_miss
from kerncache.v1 import cache_pb2 as pb


def upload(transport: Transport, key: pb.Key, root: Path, cost: float, fields: Fields) -> None:
    """Raises ValueError for a link, a special file, or a file that changes meanwhile."""
    files = list(_list(root, root))

    def pieces() -> Iterator[bytes]:
        for file in files:
            yield from _read(root, file)

    header = pb.PutHeader(key=key, files=files, cost=duration(cost), fields=fields)
    transport.upload(header, pieces)


def download(transport: Transport, key: Key, root: Path, fields: Fields) -> pb.Entry | None:
    """Creates `root`, which must be absent or empty. Returns None for a miss."""
    request = transport.request(key, fields)
    request.reports_saving = True
    with ignoring_miss(), contextlib.closing(transport.download(request)) as get:
        entry, chunks = split_files(get)
        root.parent.mkdir(parents=True, exist_ok=True)
        staging = root.with_name(f".kerncache-{secrets.token_hex(8)}")
        staging.mkdir()
        try:
            paths = [_create(staging, file) for file in entry.files]
            for index, data in chunks:
                with paths[index].open("ab") as output:
                    output.write(data)
            if root.exists():
                shutil.copymode(root, staging)
            staging.rename(root)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        return entry
    return None


def digest_of(root: Path) -> bytes:
    """Changes when a name or a byte does."""
    digest = hashlib.sha256()
    for file in _list(root, root):
        digest.update(file.SerializeToString())
        for piece in _read(root, file):
            digest.update(piece)
    return digest.digest()


def is_empty(root: Path) -> bool:
    return not root.exists() or not any(root.iterdir())


def _list(root: Path, directory: Path) -> Iterator[pb.File]:
    for path in sorted(directory.iterdir()):
        name, status = str(path.relative_to(root)), path.lstat()
        if stat.S_ISREG(status.st_mode):
            kind = pb.File.EXECUTABLE if status.st_mode & stat.S_IXUSR else pb.File.REGULAR
            yield pb.File(path=name, size=status.st_size, type=kind)
        elif not stat.S_ISDIR(status.st_mode):
            raise ValueError(f"{path} is a link or a special file, which cannot be stored")
        elif is_empty(path):
            yield pb.File(path=name, type=pb.File.DIRECTORY)
        else:
            yield from _list(root, path)


def _read(root: Path, file: pb.File) -> Iterator[bytes]:
    if file.type == pb.File.DIRECTORY:
        return
    with (root / file.path).open("rb") as source:
        before = os.fstat(source.fileno())
        while piece := source.read(PIECE_SIZE):
            yield piece
        if (
            source.tell() != file.size
            or os.fstat(source.fileno()).st_mtime_ns != before.st_mtime_ns
        ):
            raise ValueError(f"{root / file.path} changed while it was being stored")


def _create(root: Path, file: pb.File) -> Path:
    """`root` is new and never holds a link, so a path without ".." cannot lead out of it."""
    if any(part in ("", ".", "..") for part in file.path.split("/")):
        raise ValueError(f"the entry holds {file.path!r}, which is no path inside a directory")
    path = root / file.path
    if file.type == pb.File.DIRECTORY:
        path.mkdir(parents=True, exist_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o777 if file.type == pb.File.EXECUTABLE else 0o666, exist_ok=False)
    return path
