"""Runs compilers with and without `kerncache cc`."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from kerncache.v1.admin_pb2 import GetStatsRequest

from support.daemon import BIN_DIR

WRAPPER = [str(BIN_DIR / "kerncache"), "cc"]


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def write(root, files):
    for name, text in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(root)


def read_depfile(path):
    """Returns the target as written, and the real paths of its prerequisites."""
    rule = Path(path).read_text().replace("\\\n", " ").splitlines()[0]
    target, _, rest = rule.partition(":")
    words = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", w) for w in re.findall(r"(?:\\ |\S)+", rest)]
    return target.strip(), {os.path.realpath(Path(path).parent / word) for word in words}


def reasons(daemon):
    """What `kerncache why` says of each miss, newest first."""
    return json.loads(daemon.cli("why", "--json").stdout)["misses"]


@dataclasses.dataclass
class Compiled:
    # "hit", "stored", "bypassed", or "none" if the daemon has nothing to show for it.
    outcome: str
    status: int
    stdout: str
    stderr: str


class Compilers:
    """Compiles through one daemon, and tells from its counters what happened."""

    def __init__(self, daemon, runtime_dir):
        self.daemon = daemon
        self._admin = daemon.stub("Admin")
        self._environment = daemon.environment(XDG_RUNTIME_DIR=str(runtime_dir))

    def environment(self, **variables):
        return self._environment | {name: str(value) for name, value in variables.items()}

    def counters(self):
        rows = self._admin.GetStats(GetStatsRequest()).activity
        return sum((Counter(dict(row.counters)) for row in rows if row.kind == "cc"), Counter())

    def bare(self, command, cwd, **variables):
        options = {"capture_output": True, "text": True, "timeout": 500}
        return subprocess.run(command, cwd=cwd, env=self.environment(**variables), **options)

    def run(self, command, cwd, **variables):
        """`command` is a list of words, or a string of them."""
        words = command.split() if isinstance(command, str) else command
        before = self.counters()
        ended = self.bare([*WRAPPER, *words], cwd, **variables)
        counted = self.counters() - before
        outcome = (
            "stored"
            if counted["puts"]
            else "bypassed"
            if counted["bypassed"]
            else "hit"
            if counted["hits"] > counted["rejected"]
            else "none"
        )
        return Compiled(outcome, ended.returncode, ended.stdout, ended.stderr)

    def outcome(self, command, cwd, **variables):
        compiled = self.run(command, cwd, **variables)
        assert compiled.status == 0, compiled.stderr
        return compiled.outcome

    def agrees(self, command, cwd, **variables):
        """Returns the outcome, which must come with the bare compiler's status and main.o."""
        made = Path(cwd, "main.o")
        made.unlink(missing_ok=True)
        bare = self.bare(command.split(), cwd, **variables)
        expected = bare.returncode, made.exists() and made.read_bytes()
        made.unlink(missing_ok=True)
        wrapped = self.run(command, cwd, **variables)
        assert (wrapped.status, made.exists() and made.read_bytes()) == expected, wrapped
        return wrapped.outcome
