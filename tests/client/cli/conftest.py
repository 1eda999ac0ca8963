import json
import subprocess

import pytest
from support.daemon import BIN_DIR


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def alone():
    """Runs `kerncache ARGS` without a daemon, and returns a CompletedProcess."""

    def run(*args, **options):
        command = [BIN_DIR / "kerncache", *args]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    return run


@pytest.fixture
def ask(daemon):
    """Runs `kerncache ARGS --json`, and returns what it printed."""
    return lambda *args, **run: json.loads(daemon.cli(*args, "--json", **run).stdout)


@pytest.fixture
def put(daemon, tmp_path):
    """Stores `value` with `kerncache put NAME FILE ARGS`."""

    def store(name, *args, value=b"value"):
        (tmp_path / "input").write_bytes(value)
        daemon.cli("put", name, tmp_path / "input", *args)

    return store


@pytest.fixture
def names(ask):
    """Returns the sorted names that `kerncache ls ARGS` lists."""
    return lambda *args: sorted(entry["key"]["name"] for entry in ask("ls", *args)["entries"])
