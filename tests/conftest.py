"""Fixtures and markers for all Python tests."""

import contextlib
import os
import shutil
import types
from pathlib import Path

import pytest
from support.bucket import SeaweedFs
from support.daemon import Daemon
from support.workers import Workers, copy_entries, through_kerncache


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


@pytest.fixture(scope="session")
def worker_environment(tmp_path_factory):
    """Inductor's precompiled header lives in TMPDIR, and takes longer to make than any test."""
    return {"TMPDIR": tmp_path_factory.mktemp("headers"), "OMP_NUM_THREADS": 1}


@pytest.fixture
def workers(tmp_path, worker_environment):
    with Workers(tmp_path, **worker_environment) as started:
        yield started


@pytest.fixture(scope="session")
def first_start(tmp_path_factory, worker_environment):
    """A `daemon` that worker.py has filled, and the `outcome` of that cold start."""
    root = tmp_path_factory.mktemp("first-start")
    with Daemon() as daemon, Workers(root, **worker_environment) as workers:
        outcome = workers.run("worker.py", env=through_kerncache(daemon))
        yield types.SimpleNamespace(daemon=daemon, outcome=outcome)


@pytest.fixture
def node(daemon, first_start):
    """A daemon that holds nothing but Inductor's probes of the CPU, which are slow to repeat."""
    copy_entries(first_start.daemon.client(), daemon.client(), kind="cpp", prefix="probe/")
    return daemon


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A real S3 store."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed`")
    store = SeaweedFs(tmp_path_factory.mktemp("seaweedfs"))
    try:
        store.start()
        yield store
    finally:
        store.kill()
