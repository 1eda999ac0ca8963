"""Puts a Triton kernel in the form in which --check compares it."""

import json
import re

from kerncache._session import Files, Form
from kerncache._tools import machine_code

# Comments, and debugging information, which has the source's path and line numbers.
_NOT_CODE = re.compile(
    r"\s*//.*|^\s*\.(?:loc|file)\s.*|^\$L__(?:tmp|func_\w+)\d+:|^\s*\.section\s+\.debug[^}]*}",
    re.MULTILINE,
)


def of_kernel(files: Files) -> Form:
    """The earlier stages of its code are never run, and have a location in each line."""
    parts: dict[str, str] = {}
    circumstances: dict[str, str] = {}
    # PTX comes first, since it shows a difference best.
    for name in sorted(files, key=lambda name: (not name.endswith(".ptx"), name)):
        if name.endswith(".ptx"):
            lines = _NOT_CODE.sub("", files[name].decode()).splitlines()
            parts[name] = "\n".join(filter(str.strip, lines))
        elif name.endswith((".cubin", ".hsaco")):
            binary = machine_code.comparable({"": files[name]})
            parts |= {f"{name}, {section}": text for section, text in binary.parts.items()}
            circumstances |= binary.circumstances
        elif name.endswith(".json") and not name.startswith("__grp__"):  # That one lists paths.
            metadata = json.loads(files[name])
            del metadata["extern_libs"]  # Paths. The key has the libraries' contents.
            parts[name] = json.dumps(metadata, indent=0, sort_keys=True)
    return Form(parts, circumstances=circumstances)
