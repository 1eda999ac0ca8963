"""Follows the walk-through and CONTRIBUTING.md's plug-in as a reader would, with no stand-ins.

A block of output in the walk-through must be what the commands before it print, apart from numbers
and names. If it cannot be, put `<!-- varies: THE REASON -->` on the line before it.
"""

import getpass
import re
import subprocess
import sys
from pathlib import Path

from docs.examples import WALKTHROUGH, find_examples
from support.daemon import BIN_DIR, REPOSITORY, clean_environment
from support.sandbox import sandbox, showing

SEPARATOR = "=== next block"
VARYING = [
    r"\b([a-f\d]{8,}|[a-z\d]{32,})\b",  # Hashes.
    r"\d[\d.]* (ms|s|min|B|KiB|MiB)\b",
    r"\b[1-9]\d* hits?\b",  # Inductor builds a test program for each vector extension of the CPU.
    r"\b(?!0\b(?![.:]))\d[\d.:-]*",  # A count of 0 must stay one.
    r"\S+(?=:/tmp/kerncache-demo)|(?<= on )\S+(?=\))",  # The host.
    rf"\b(root|{re.escape(getpass.getuser())})\b",
]


def without_details(text):
    for pattern in VARYING:
        text = re.sub(pattern, "*", text)
    return {" ".join(line.split()) for line in text.splitlines()}


def outputs_of(commands, environment, *sandbox_options):
    """Runs the blocks in one shell, and returns what each printed."""
    environment = clean_environment() | environment | {"KERNCACHED_GPUS": "none"}
    environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"], "/tmp")
    environment["PATH"] = f"{BIN_DIR}:{Path(sys.executable).parent}:{environment['PATH']}"
    script = f"echo {SEPARATOR}\n".join(block.text for block in commands)
    inside = sandbox(*showing(BIN_DIR, REPOSITORY, sys.prefix), "--chdir", "/tmp", *sandbox_options)
    result = subprocess.run(
        [*inside, "bash", "-ec", script],
        env={name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout.split(f"{SEPARATOR}\n")


def test_the_walkthrough_prints_what_it_shows(worker_environment):
    blocks = [block for block in find_examples() if block.file == WALKTHROUGH]
    commands = [block for block in blocks if block.language == "sh"]
    headers = worker_environment["TMPDIR"]
    outputs = iter(outputs_of(commands, worker_environment, "--bind", headers, headers))
    for block in blocks:
        if block.language == "sh":
            printed = next(outputs)
        elif block.runs:
            assert without_details(block.text) <= without_details(printed), f"{block}:\n{printed}"


def test_the_sample_plug_in_caches_its_tool(daemon, tmp_path):
    (sample,) = (
        e for e in find_examples() if (e.file, e.language) == ("CONTRIBUTING.md", "python")
    )
    (tmp_path / "plug_in.py").write_text(sample.text)
    (tool := tmp_path / "mytool").mkdir()
    (tool / "__init__.py").write_text("import os\nVERSION = os.environ['MYTOOL_VERSION']\n")
    (tool / "compiler.py").write_text(
        "def build(source):\n    print('built')\n    return b'code'\n"
    )

    def job(version):
        script = "import plug_in, mytool.compiler; print(mytool.compiler.build('source'))"
        environment = daemon.environment() | {"MYTOOL_VERSION": version}
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert job("1") == ["built", "b'code'"]
    assert job("1") == ["b'code'"]
    assert job("2") == ["built", "b'code'"]
