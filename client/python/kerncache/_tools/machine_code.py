"""Puts a shared object or a cubin in the form in which --check compares it."""

import re
import struct
from collections.abc import Iterator

from kerncache._session import Files, Form

_IS_LOADED, _HAS_NO_BYTES = 0x2, 0x8  # SHF_ALLOC and SHT_NOBITS.
# What __FILE__ leaves behind. The files' contents are compared, not where they were.
_SOURCE_PATH = re.compile(rb"(?<![ -~])/[ -~]*\.(?:c|cpp|cu|cuh|h|hpp|py)(?=[\0\":])")
_BYTES_IN_A_LINE = 32


def comparable(files: Files) -> Form:
    """Has all that the loader maps, except the build id, which is a hash of the paths too."""
    parts: dict[str, str] = {}
    lengths: list[int] = []
    for name, content in _loaded_sections(files[""]):
        lengths += map(len, _SOURCE_PATH.findall(content))
        masked = _SOURCE_PATH.sub(lambda path: b"/" * len(path[0]), content)
        parts[f"section {name}"] = masked.hex("\n", -_BYTES_IN_A_LINE)
    parts.pop("section .note.gnu.build-id", None)
    # A longer path moves all that follows it, and so changes the code that refers to that.
    circumstances = {"from paths of other lengths": str(sorted(lengths))} if lengths else {}
    return Form(parts, circumstances=circumstances)


def _loaded_sections(elf: bytes) -> Iterator[tuple[str, bytes]]:
    if not elf.startswith(b"\x7fELF\x02\x01"):
        raise ValueError("it is no 64-bit, little-endian ELF file")
    table, entry_size, count, names_index = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<IIQ8xQQ", elf, table + n * entry_size) for n in range(count)]
    names = headers[names_index][3]
    for name_offset, type, flags, offset, size in headers:
        if flags & _IS_LOADED:
            start = names + name_offset
            name = elf[start : elf.index(b"\0", start)].decode(errors="replace")
            yield name, b"%d" % size if type == _HAS_NO_BYTES else elf[offset : offset + size]
