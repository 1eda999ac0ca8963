"""Names a tool's build by its files and patches, since an edit leaves its version as it was."""

import hashlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from kerncache._dependencies.origin import users_code_in
from kerncache._dependencies.patches import Patches

# Hashing a compiler's large programs would take longer than a hit. So each counts by its size and
# its two ends, which hold its build id, if it has one, and the sizes of its sections.
_BYTES_AT_EACH_END = 1 << 16
_CODE = re.compile(r".*\.(py|so)")


def describe(package: str, *more_folders: str) -> str:
    """Call it as the package's import ends, while the files are still those that were loaded."""
    module, digest = sys.modules[package], hashlib.sha256()
    for root in (*module.__path__, *more_folders):
        for path in _code_below(root):
            digest.update(os.fsencode(path[len(root) :]) + b"\0")
            digest.update(digest_of(path).encode())
    return f"{getattr(module, '__version__', '')} {digest.hexdigest()[:12]}"


def changes(patches: Patches) -> list[tuple[str, object]]:
    """Without those of vLLM's monitor, which only logs each compile while the engine serves."""

    def is_monitor(value: object) -> bool:
        return {_home(each) for each in users_code_in(value)} == {"vllm.utils.jit_monitor"}

    return [(each.place, each.value) for each in patches.find() if not is_monitor(each.value)]


def _home(code: Any) -> str:
    return str(code.__module__ if isinstance(code, type) else code.__globals__.get("__name__"))


def digest_of(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        content = file.read(_BYTES_AT_EACH_END)
        size = os.fstat(file.fileno()).st_size
        if content.startswith(b"\x7fELF") and size > 16 * _BYTES_AT_EACH_END:
            file.seek(-_BYTES_AT_EACH_END, os.SEEK_END)
        return hashlib.sha256(b"%d\0%b%b" % (size, content, file.readall())).hexdigest()[:16]


def _code_below(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        if _CODE.fullmatch(entry.name):
            yield entry.path
        elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
            yield from _code_below(entry.path)
