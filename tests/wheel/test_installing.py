"""A new user's first minutes, from `pip install` to a warm job. Needs a package index."""

import json
import os
import pwd
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import pytest
from support.daemon import REPOSITORY
from support.workers import WORKLOADS

# A Python that every user may run.
PYTHON = "/usr/bin/python3"
SOURCE = f"git+file://{REPOSITORY}"
ENABLE = "import kerncache as k; k.enable(); k.Client().put(k.Key('name'), b'value')"


class User:
    """Has an empty home and a fresh virtualenv, which is not activated."""

    def __init__(self, home, name):
        self.home, self.bin = home, home / "venv/bin"
        self.account = pwd.getpwnam(name) if name else None
        for_pip = ("PIP_", "SSL_", "http_proxy", "https_proxy", "no_proxy", "CCACHE_")
        self.environment = {k: v for k, v in os.environ.items() if k.startswith(for_pip)}
        self.environment |= {"HOME": home, "PATH": "/usr/bin:/bin", "XDG_RUNTIME_DIR": home}
        self.environment["TMPDIR"] = home
        self.own(home)
        self.run(PYTHON, "-m", "venv", "venv")

    def own(self, path):
        if self.account:
            os.chown(path, self.account.pw_uid, self.account.pw_gid)

    def run(self, *command, status=0, **variables):
        options = {"cwd": self.home, "env": self.environment | variables, "text": True}
        if who := self.account:
            options |= {"user": who.pw_uid, "group": who.pw_gid, "extra_groups": []}
        result = subprocess.run(command, capture_output=True, **options)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def install(self, *words):
        """Returns the seconds that it took."""
        start = time.monotonic()
        self.run(self.bin / "pip", "install", *words)
        return time.monotonic() - start

    def add_torch(self):
        """uv links the files of its cache, where pip would unpack gigabytes again."""
        uv = ["uv", "pip", "install", "--quiet", "--system-certs", "--python", self.bin / "python"]
        subprocess.check_call([*uv, f"torch=={version('torch')}", "numpy"])
        for directory, _, _ in os.walk(self.home / "venv"):
            self.own(directory)

    def daemon_program(self):
        return Path(os.readlink(f"/proc/{daemon_of(self.home)}/exe"))


def daemon_of(home):
    """Returns the id of its process, or None."""
    with socket.socket(socket.AF_UNIX) as login:
        if login.connect_ex(f"{home}/kerncache/login.sock") != 0:
            return None
        return struct.unpack("3i", login.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


@pytest.fixture
def new_user():
    if os.path.exists("/run/kerncache"):
        pytest.skip("needs a machine without the service")
    with tempfile.TemporaryDirectory(prefix="kc-", dir="/tmp") as directory:
        home = Path(directory)
        yield lambda unprivileged: User(home, "nobody" * (unprivileged and os.geteuid() == 0))
        if pid := daemon_of(home):
            os.kill(pid, signal.SIGKILL)


def assert_cold_then_warm(user):
    shutil.copy(WORKLOADS / "worker.py", user.home / "train.py")
    user.add_torch()
    user.environment["PATH"] = f"{user.bin}:{user.environment['PATH']}"
    reports = {}
    for start in ("cold", "warm"):
        local = {"TORCHINDUCTOR_CACHE_DIR": user.home / start}
        job = user.run("kerncache", "run", "--", "python", "train.py", **local)
        reports[start] = json.loads(job.stdout)
        print(start, job.stdout, job.stderr)
    assert reports["cold"]["fxgraph_cache_miss"] == reports["warm"]["fxgraph_cache_hit"] == 1
    assert reports["cold"]["error"] == reports["warm"]["error"]
    assert " 0 misses" in job.stderr
    assert user.daemon_program() == user.bin / "kerncached"
    user.run("kerncache", "stop")


def test_two_commands_give_an_unprivileged_user_a_warm_job(new_user, wheel):
    user = new_user(unprivileged=True)
    seconds = user.install(shutil.copy(wheel, user.home))
    print(
        f"{wheel.stat().st_size / 1e6:.1f} MB, installed with its dependencies in {seconds:.1f} s"
    )
    assert_cold_then_warm(user)
    user.run("pip", "uninstall", "--yes", "kerncache")
    assert list(user.home.glob("venv/**/kerncache*")) == []


@pytest.mark.parametrize("place", ["venv", ".local"])
def test_python_starts_a_daemon_that_is_not_on_the_path(new_user, wheel, place):
    user = new_user(unprivileged=True)
    copy, python = shutil.copy(wheel, user.home), user.bin / "python"
    if place == "venv":
        user.install(copy)
    else:
        # The virtualenv lends the system's Python its pip.
        (packages,) = user.home.glob("venv/lib/*/site-packages")
        pip = [python := PYTHON, packages / "pip", "install", "--user", "--ignore-installed", copy]
        user.run(*pip, PIP_BREAK_SYSTEM_PACKAGES="1")
    user.run(python, "-c", ENABLE)
    programs = user.home / place / "bin"
    assert user.daemon_program() == programs / "kerncached"
    user.run(programs / "kerncache", "stop")

    # kerncache.pth has switched it on before the program's first line.
    check = "import sys; assert 'kerncache' in sys.modules"
    assert user.run(programs / "kerncache", "run", "--", python, "-c", check).stderr == ""
    assert user.run(programs / "kerncache", "get", "name", "-o", "-").stdout == "value"


@pytest.mark.timeout(3600)
def test_pip_builds_it_from_a_git_url(new_user):
    user = new_user(unprivileged=False)
    user.environment.setdefault("CCACHE_DIR", Path.home() / ".cache/ccache")
    print(f"built and installed in {user.install(SOURCE):.0f} s")
    assert_cold_then_warm(user)


def test_a_missing_library_is_named(new_user):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    user = new_user(unprivileged=False)
    without = ["bwrap", "--dev-bind", "/", "/", "--tmpfs", "/usr/include/rocksdb"]
    failed = user.run(*without, user.bin / "pip", "install", SOURCE, status=1)
    assert "sudo apt install librocksdb-dev\n" in failed.stderr


def test_the_client_installs_alone(new_user, daemon):
    user = new_user(unprivileged=False)
    user.install(f"{SOURCE}#subdirectory=client/python")
    assert list(user.bin.glob("kerncache*")) == []
    user.run(user.bin / "python", "-c", ENABLE, KERNCACHE_ENDPOINT=daemon.endpoint)
    assert daemon.cli("get", "name", "-o", "-").stdout == "value"
