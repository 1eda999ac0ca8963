"""Says, beside a tool's local file, which entries went into it.

A job that finds the file asks for none of them. Its label must cover them all the same, or the
label's entries would not be enough for the same job on another host.
"""

import contextlib
import dataclasses
import json
import os

from kerncache._client.transport import Key

_SUFFIX = ".kerncache-parts"


@dataclasses.dataclass(frozen=True)
class Part:
    key: Key
    # If it was a hit: the seconds that this saved, and when, by `time.time`.
    saved: float = 0.0
    fetched: float = 0.0


def add(path: str | os.PathLike[str], part: Part) -> None:
    if all(each.key != part.key for each in read(path)):
        with contextlib.suppress(OSError), open(f"{path}{_SUFFIX}", "a") as file:
            file.write(json.dumps([vars(part.key), part.saved, part.fetched]) + "\n")


def read(path: str | os.PathLike[str]) -> list[Part]:
    with contextlib.suppress(OSError, ValueError, TypeError), open(f"{path}{_SUFFIX}") as file:
        return [Part(Key(**key), *numbers) for key, *numbers in map(json.loads, file)]
    return []
