"""A user who has named no endpoint, and so gets a daemon of their own."""

import contextlib
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.daemon import BIN_DIR, clean_environment


class Account:
    """Its home and runtime directory are temporary. Closing it ends its daemon."""

    def __init__(self):
        if Path("/run/kerncache").exists():
            pytest.skip("this host's service would be found instead")
        self.root = Path(tempfile.mkdtemp(prefix="kc-", dir="/tmp"))
        self.home = self.root / "home"
        self.home.mkdir()
        self.runtime_dir = self.root / "run/kerncache"
        self.data_dir = self.home / ".cache/kerncache/data-local"
        self.variables = {
            "HOME": str(self.home),
            "XDG_CACHE_HOME": "",
            "XDG_RUNTIME_DIR": str(self.runtime_dir.parent),
            "PATH": f"{BIN_DIR}:{os.environ['PATH']}",
            "KERNCACHED_GPUS": "none",
        }

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.cli("stop", check=False)
        shutil.rmtree(self.root)

    def start(self, *command, **variables):
        """Returns a process with its output in pipes."""
        return subprocess.Popen(
            [str(part) for part in command],
            env=clean_environment() | self.variables | {k: str(v) for k, v in variables.items()},
            cwd=self.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, check=True, **variables):
        """Returns once the command has ended and nothing else holds its pipes."""
        with self.start(*command, **variables) as process:
            output = process.communicate(timeout=120)
        assert not check or process.returncode == 0, f"{command} failed:\n{output[1]}"
        return subprocess.CompletedProcess(command, process.returncode, *output)

    def cli(self, *args, **options):
        return self.run(BIN_DIR / "kerncache", *args, **options)

    def python(self, code, **options):
        return self.run(sys.executable, "-c", code, **options)

    def daemon_pid(self):
        """Returns None if none listens."""
        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
            probe.connect(str(self.runtime_dir / "login.sock"))
            return struct.unpack(
                "iII", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )[0]
        return None

    def kill_daemon(self):
        os.kill(self.daemon_pid(), signal.SIGKILL)
