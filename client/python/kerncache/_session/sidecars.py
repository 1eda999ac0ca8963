"""Says, beside a tool's local file, which entries went into it.

A job that finds the file asks for none of them. Its label must cover them all the same, or the
label's entries would not be enough for the same job on another host.
"""

import contextlib
import dataclasses
import json
import os

from kerncache._client.transport import Key

_SUFFIX = ".kerncache"


def add(path: str | os.PathLike[str], key: Key) -> None:
    if key not in read(path):
        with contextlib.suppress(OSError), open(f"{path}{_SUFFIX}", "a") as file:
            file.write(json.dumps(dataclasses.asdict(key)) + "\n")


def read(path: str | os.PathLike[str]) -> list[Key]:
    with contextlib.suppress(OSError, ValueError, TypeError), open(f"{path}{_SUFFIX}") as file:
        return [Key(**json.loads(line)) for line in file]
    return []
