"""The source locations in an XLA program, which its executable shows in errors and profiles.

Scope names, function names and lines must be equal for two programs to share an executable. The
paths of their files need not be, since those can be replaced in the serialized executable.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from kerncache._hashing import config_hash

# As MLIR prints a location. A path that needs an escape is left as it is, and so stays in the key.
_FILE = re.compile(r'(?<=loc\(")/[^"\\]*(?=":\d)')
_PARTS = {
    "scopes": re.compile(r'loc\("([^"]*)/[^"/]*"\('),
    "source_lines": re.compile(r'loc\("[^"]*":\d+'),
}

# By the numbers of a field and of the field that holds it: HloModuleProto's
# stack_frame_index.file_names, and HloInstructionProto's metadata.source_file.
_PATH_FIELDS = {(17, 1), (7, 3)}
# Protobuf's wire types.
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


@dataclasses.dataclass(frozen=True)
class Locations:
    # Of the program with all its locations, in which each of `paths` counts only by its position.
    digest: str
    paths: list[str]
    # Digests of its parts, to explain a miss.
    details: dict[str, str]


def find_locations(program: str) -> Locations:
    """Takes MLIR's text, printed with its debug information."""
    numbers: dict[str, int] = {}
    text = _FILE.sub(lambda path: f"/{numbers.setdefault(path[0], len(numbers))}", program)
    details = {name: config_hash(set(part.findall(text)))[:10] for name, part in _PARTS.items()}
    return Locations(config_hash(text)[:16], list(numbers), details)


def relocate(executable: bytes, old: Sequence[str], new: Sequence[str]) -> bytes | None:
    """Replaces each old path with the new one. Returns None if an old one might remain."""
    if old == new:
        return executable
    paths = {before.encode(): after.encode() for before, after in zip(old, new, strict=True)}
    if not any(path in executable for path in paths):  # It may be compressed.
        return None
    moved = {before: after for before, after in paths.items() if before != after}
    try:
        # The runtime's header comes first, after its length. XLA's own message is the rest.
        length, start = _read_varint(executable, 0)
        header, message = executable[: start + length], executable[start + length :]
        return header + _replace_paths(message, moved, parent=0)
    except (ValueError, LookupError, RecursionError):
        return None


def _replace_paths(message: bytes, moved: Mapping[bytes, bytes], parent: int) -> bytes:
    """Raises if a path is anywhere but in a field for paths, as it would be in machine code."""
    result = []
    for tag, value in _fields(message):
        number, has_length = tag >> 3, tag & 7 == _LENGTH_DELIMITED
        if has_length and (parent, number) in _PATH_FIELDS and value in moved:
            value = moved[value]
        elif has_length and any(path in value for path in moved):
            value = _replace_paths(value, moved, number)
        result += [_varint(tag), _varint(len(value)) if has_length else b"", value]
    return b"".join(result)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields each tag and value. XLA has no Python classes with which protobuf could do this."""
    end = 0
    while end < len(message):
        tag, start = _read_varint(message, end)
        if tag & 7 == _VARINT:
            _, end = _read_varint(message, start)
        elif tag & 7 == _LENGTH_DELIMITED:
            length, start = _read_varint(message, start)
            end = start + length
        else:
            end = start + _FIXED_SIZES[tag & 7]
        if end > len(message) or not tag >> 3:
            raise ValueError("it is not a message")
        yield tag, message[start:end]


def _read_varint(data: bytes, start: int) -> tuple[int, int]:
    """Returns the number, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise ValueError("it is not a number")


def _varint(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
    )
