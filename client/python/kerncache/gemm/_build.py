"""Builds a small C++ library with the job's compiler, once for all workers, and loads it."""

import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from kerncache import _environment
from kerncache._errors import Error
from kerncache._hashing import config_hash
from kerncache._report import log
from kerncache._session import Artifact, Item, Kind, session

LAUNCHER_SOURCES = Path(__file__).with_name("_launch")

_SECONDS_TO_COMPILE = 600


def compiler() -> str:
    return os.environ.get("CXX") or "g++"


def build(
    name: str,
    kind: Kind,
    sources: Sequence[Path],
    options: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
) -> str:
    """Returns a path to load, or raises `Error`. `sources` has the headers too."""
    file = f"{name}.so"

    def describe() -> Item:
        texts = {path.name: path.read_text() for path in sources}
        return Item(
            f"gemm-{name}-{config_hash(texts)[:32]}",
            {
                **(environment or {}),
                "machine": platform.machine(),
                "command": compiler(),
                **_environment.compiler(compiler()),
                **_environment.libc(),
            },
        )

    library = session.make_once(
        kind,
        describe,
        lambda: _compile(name, sources, options),
        dump=lambda made: Artifact({file: made}),
        load=lambda files: files[file],
    )
    # The file stays open, since the loader would take another with its number for this one.
    descriptor = os.memfd_create(file)
    with open(descriptor, "wb", closefd=False) as memory:
        memory.write(library)
    return f"/proc/self/fd/{descriptor}"


def _compile(name: str, sources: Sequence[Path], options: Sequence[str]) -> bytes:
    log.info("building the %s for tuned GEMMs, which is then cached", name)
    with tempfile.TemporaryDirectory() as directory:
        unit, target = Path(directory, "all.cc"), Path(directory, "library.so")
        unit.write_text("".join(f'#include "{s.name}"\n' for s in sources if s.suffix == ".cc"))
        command = [*shlex.split(compiler()), str(unit), "-o", str(target)]
        command += ["-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]
        command += [*{f"-iquote{s.parent}" for s in sources}, *options, "-ldl", "-pthread"]
        try:
            ended = subprocess.run(
                command,
                capture_output=True,
                errors="replace",
                timeout=_SECONDS_TO_COMPILE,
                check=False,
            )
        except OSError as error:
            message = f"it needs a C++ compiler, g++ or $CXX: {error}"
            raise Error("FAILED_PRECONDITION", message) from None
        if ended.returncode:
            log.debug("%s", ended.stderr)
            first = next((line for line in ended.stderr.splitlines() if "error" in line), "")
            raise Error("FAILED_PRECONDITION", f"{compiler()} cannot build the {name}: {first}")
        return target.read_bytes()
