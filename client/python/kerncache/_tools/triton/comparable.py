"""Puts a Triton kernel in the form in which --check compares it."""

import json
import re

from kerncache._session import Files, Form
from kerncache._tools import machine_code

# Comments, debugging information and the file names of assertions, which hold the source's path.
_NOT_CODE = re.compile(
    r"\s*//.*|^\s*\.(?:loc|file)\s.*|^\$L__(?:tmp|func_\w+)\d+:|^\s*\.section\s+\.debug[^}]*}"
    r"|^\.global .* assertFile_\d+\[.*",
    re.MULTILINE,
)


def of_kernel(files: Files) -> Form:
    """The earlier stages of its code are never run, and have a location in each line."""
    parts: dict[str, str] = {}
    # PTX comes first, since it shows a difference best.
    for name in sorted(files, key=lambda name: (not name.endswith(".ptx"), name)):
        if name.endswith(".ptx"):
            lines = _NOT_CODE.sub("", files[name].decode()).splitlines()
            parts[name] = "\n".join(filter(str.strip, lines))
        elif name.endswith((".cubin", ".hsaco")):
            binary = machine_code.comparable({"": files[name]})
            if not binary.circumstances:  # Else a path has shaped it, and its PTX must do.
                parts |= {f"{name}, {section}": text for section, text in binary.parts.items()}
        elif name.endswith(".json") and not name.startswith("__grp__"):  # That one lists paths.
            metadata = json.loads(files[name])
            metadata.pop("extern_libs", None)  # Paths. The key has the libraries' contents.
            parts[name] = json.dumps(metadata, indent=0, sort_keys=True)
    return Form(parts)
