"""Keeps a folder of a tool's cache, which holds only plain files, as one file of a value."""

import os
import pickle
import secrets
import shutil
from pathlib import Path

from kerncache._session import Files


def read(folder: Path, pattern: str = "*") -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(folder.glob(pattern))}


def pack(contents: Files) -> Files:
    return {"": pickle.dumps(dict(contents))}


def contents(files: Files) -> dict[str, bytes]:
    unpacked: dict[str, bytes] = pickle.loads(files[""])
    return unpacked


def unpack(files: Files, folder: Path) -> None:
    """The folder appears whole. If another process has made it meanwhile, that one stays."""
    staging = folder.with_name(f".kerncache-{secrets.token_hex(8)}")
    staging.mkdir(parents=True)
    try:
        for name, content in contents(files).items():
            (staging / os.path.basename(name)).write_bytes(content)
        staging.rename(folder)
    except OSError:
        if not folder.is_dir():
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
