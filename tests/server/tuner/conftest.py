"""The real daemon, with scripted_worker.py beside it in place of its two child programs."""

import contextlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.daemon import BIN_DIR, REPOSITORY, Daemon, make_stub


class ScriptedDaemon(Daemon):
    def __init__(self, use_gpus="all", options=None, **script):
        super().__init__(gpus=use_gpus, **options or {})
        self._script = {}
        self.script(**script)
        (self.root / "requests.jsonl").touch()
        shutil.copy(BIN_DIR / "kerncached", self.root)
        protoc = [
            "protoc",
            "-I.",
            "-Iproto",
            f"--python_out={self.root}",
            "server/tuner/worker.proto",
        ]
        subprocess.run(protoc, cwd=REPOSITORY, check=True)
        worker = [sys.executable, Path(__file__).with_name("scripted_worker.py"), self.root]
        for name in ("kerncache-gpu", "kerncache-nvrtc"):
            (self.root / name).write_text(f"#!/bin/sh\nexec {shlex.join(map(str, worker))}\n")
            (self.root / name).chmod(0o755)

    @property
    def command(self):
        return [str(self.root / "kerncached"), *super().command[1:]]

    def script(self, **changes):
        self._script.update(changes)
        (self.root / "script.new").write_text(json.dumps(self._script))
        (self.root / "script.new").rename(self.root / "script.json")

    def requests(self, action):
        lines = (self.root / "requests.jsonl").read_text().splitlines()
        return [request for request in map(json.loads, lines) if request["action"] == action]

    def tuned_sizes(self):
        return [request["m"] for request in self.requests("prepare")]

    def stub_of(self, uid, service="Tuner"):
        channel, token = self.log_in_as(uid)
        return make_stub(channel, service, token)

    def close(self):
        self.script(hold=False)
        super().close()


@pytest.fixture
def scripted():
    """Takes the script, --gpus as `use_gpus` and the other `options` of a Daemon."""
    if not shutil.which("protoc") or not (REPOSITORY / "server").exists():
        pytest.skip("needs the source tree and protoc")
    with contextlib.ExitStack() as daemons:
        yield lambda **script: daemons.enter_context(ScriptedDaemon(**script))
