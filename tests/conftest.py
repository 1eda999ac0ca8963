"""Fixtures and markers for all Python tests."""

import contextlib
import os
from pathlib import Path

import pytest
from support.daemon import Daemon


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not Path("/dev/nvidiactl").exists():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root, to act as several users")


@pytest.fixture(autouse=True)
def no_outside_daemon(monkeypatch):
    """Keeps the settings of whoever runs the tests, and their own daemon, out of reach."""
    for name in [name for name in os.environ if name.startswith("KERNCACHE_")]:
        if name != "KERNCACHE_BIN_DIR":
            monkeypatch.delenv(name)
    monkeypatch.setenv("KERNCACHE_ENDPOINT", "unix:/nonexistent/grpc.sock")


@pytest.fixture
def start_daemon():
    """Takes the arguments of `Daemon`, and returns one that serves until the test ends."""
    with contextlib.ExitStack() as daemons:
        yield lambda *args, **options: daemons.enter_context(Daemon(*args, **options))


@pytest.fixture
def daemon(start_daemon):
    return start_daemon()


@pytest.fixture
def client(daemon):
    return daemon.client()
