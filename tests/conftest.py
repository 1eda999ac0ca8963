"""Fixtures and markers for all Python tests."""

import contextlib
import fcntl
import os
import pickle
import shutil
import types
from pathlib import Path

import pytest
from support.bucket import SeaweedFs
from support.daemon import Daemon
from support.workers import WHOLE_EXIT, Workers, copy_entries, through_kerncache


def pytest_runtest_setup(item):
    emulated = item.get_closest_marker("emulated") and "EMULATED_GPU" in os.environ
    if item.get_closest_marker("gpu") and not (emulated or Path("/dev/nvidiactl").exists()):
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
def run_directory(tmp_path_factory):
    """The same in all of xdist's processes."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def worker_environment(run_directory):
    """Inductor's precompiled header lives in TMPDIR, and takes longer to make than any test."""
    (headers := run_directory / "headers").mkdir(exist_ok=True)
    return {"TMPDIR": headers, "OMP_NUM_THREADS": 1, "PROBE_QUICK_EXIT": 1}


@pytest.fixture(scope="session")
def once_per_run(run_directory, worker_environment):
    """Calls `fill(daemon, workers, directory)` in one of xdist's processes.

    Each process gets a `daemon` with what that stored, the `directory`, and `fill`'s `outcome`.
    """

    def start(fill):
        directory = run_directory / fill.__name__
        with open(f"{directory}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (directory / "outcome").exists():
                directory.mkdir(exist_ok=True)
                with Daemon() as daemon, Workers(directory, **worker_environment) as workers:
                    outcome = fill(daemon, workers, directory)
                    daemon.stop()
                    without_counts = shutil.ignore_patterns("activity")
                    shutil.copytree(daemon.data_dir, directory / "data", ignore=without_counts)
                (directory / "outcome").write_bytes(pickle.dumps(outcome))
        daemon = Daemon()
        shutil.copytree(directory / "data", daemon.data_dir)
        outcome = pickle.loads((directory / "outcome").read_bytes())
        daemons.enter_context(daemon)
        return types.SimpleNamespace(daemon=daemon, directory=directory, outcome=outcome)

    with contextlib.ExitStack() as daemons:
        yield start


@pytest.fixture
def workers(tmp_path, worker_environment):
    with Workers(tmp_path, **worker_environment) as started:
        yield started


@pytest.fixture(scope="session")
def first_start(once_per_run):
    """A `daemon` that worker.py has filled, and the `outcome` of that cold start."""

    def cold_start(daemon, workers, directory):
        return workers.run("worker.py", env=through_kerncache(daemon) | WHOLE_EXIT)

    return once_per_run(cold_start)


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
