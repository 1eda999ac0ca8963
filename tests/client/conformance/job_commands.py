"""The scenarios' commands that `kerncache` carries out for C++, and the package for Python."""

import json
import os
import shutil
import subprocess
import sys

from kerncache.v1 import cache_pb2 as pb
from support.daemon import BIN_DIR

SNAPSHOT = """
import kerncache, pathlib, sys
with kerncache.snapshot("tool", sys.argv[2]) as restored:
    if sys.argv[1] == "save":
        pathlib.Path(sys.argv[2], "file").touch()
    else:
        sys.exit(not restored)
"""
# Each way to start Python in a scenario runs this.
USE_CACHE = "import kerncache; kerncache.enable(); kerncache.Client().get(kerncache.Key('a'))"


class JobCommands:
    def __init__(self, language, daemon, environment):
        self._language, self._daemon = language, daemon
        self._home = daemon.root / "job"
        self._environment = environment
        for script in ("train.py", "jobs/sft.py", "tool", "pkg/__main__.py", "caf\udce9.py"):
            (path := self._home / script).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!{sys.executable}\n{USE_CACHE}\n")
            path.chmod(0o755)
        (self._home / "link").symlink_to("real")

    def snapshot(self, path):
        """Saves `path` in this language, and restores it in the other."""
        directory = (self._home / path).resolve()
        directory.mkdir(parents=True)
        (directory / "file").touch()
        other = "python" if self._language == "cpp" else "cpp"
        self._snapshot(self._language, "save", path)
        shutil.rmtree(directory)
        self._snapshot(other, "restore", path)
        assert (directory / "file").exists()

        cache = self._daemon.stub("Cache")
        [listed] = cache.List(pb.ListRequest()).entries
        fields = cache.Describe(pb.DescribeRequest(key=listed.key)).fields
        root = os.path.relpath(fields["root"], self._home)
        return f"{root} rank {listed.key.rank} of {fields['world_size']} on {fields['device']}"

    def label(self, *words):
        placeholders = {"python": sys.executable, "CODE": USE_CACHE}
        job = [placeholders.get(word, word) for word in words]
        self._run([BIN_DIR / "kerncache", "run", "--", *job] if self._language == "cpp" else job)
        [run] = json.loads(self._daemon.cli("runs", "--json").stdout)["runs"]
        return run["label"]

    def _snapshot(self, language, action, path):
        if language == "cpp":
            self._run([BIN_DIR / "kerncache", "snapshot", action, "tool", path])
        else:
            self._run([sys.executable, "-c", SNAPSHOT, action, path])

    def _run(self, command):
        subprocess.run(command, cwd=self._home, env=self._environment, check=True, timeout=120)
