"""What is stored with a value, so that a reader can tell whether it suits.

A record is appended to one of the value's files:

    the file's own bytes | the record as JSON | its length, 4 bytes, little-endian | "KCRECORD"

Pickles and shared objects ignore what follows them, so such a file works as it is in a tool's own
directory, with or without kerncache.
"""

import dataclasses
import json
import struct
from collections.abc import Mapping

from kerncache._session.kind import Facts

_MARK = b"KCRECORD"
_FOOTER = struct.Struct(f"<I{len(_MARK)}s")


@dataclasses.dataclass(frozen=True)
class Record:
    facts: Facts = dataclasses.field(default_factory=dict)
    # When it was made, if by a run that was making everything again.
    refreshed: float = 0.0
    # See Artifact.
    circumstances: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The rest lets a copy in a local directory be published later.
    key: str = ""
    variant: str = ""
    cost: float = 0.0

    def append_to(self, content: bytes) -> bytes:
        text = json.dumps(vars(self), separators=(",", ":")).encode()
        return b"".join((content, text, _FOOTER.pack(len(text), _MARK)))


def split(content: bytes) -> tuple[int, Record | None]:
    """Returns the length of a file without its record, and the record if it has one."""
    if not content.endswith(_MARK):
        return len(content), None
    end = len(content) - _FOOTER.size
    start = end - _FOOTER.unpack_from(content, end)[0]
    return start, Record(**json.loads(content[start:end]))
