"""The systemd unit, and the daemon's side of it."""

import configparser
import os
import shutil
import socket
import subprocess

import pytest
from support.daemon import BIN_DIR, REPOSITORY

UNIT = REPOSITORY / "deploy/kerncached.service"

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@needs_systemd
def test_the_unit_verifies_cleanly(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("=kerncached ", f"={BIN_DIR}/kerncached "))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@needs_systemd
def test_the_units_exposure_is_at_most_3():
    command = ["systemd-analyze", "security", "--offline=true", "--threshold=30", UNIT]
    assert subprocess.run(command).returncode == 0


def test_the_daemon_serves_as_the_unit_starts_it(daemon):
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    service = unit["Service"]
    program, *args = service["ExecStart"].replace("/etc/kerncache", str(UNIT.parent)).split()

    daemon.stop()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(daemon.root / "notify"))
        systemd.settimeout(60)
        environment = daemon.environment(
            NOTIFY_SOCKET=str(daemon.root / "notify"),
            WATCHDOG_USEC="1000000",
            RUNTIME_DIRECTORY=str(daemon.runtime_dir),
            STATE_DIRECTORY=str(daemon.root / "state"),
        )
        daemon.process = subprocess.Popen(
            [BIN_DIR / program, *args], env=environment, umask=int(service["UMask"], 8)
        )
        for message in ("READY=1", "WATCHDOG=1"):
            while message not in systemd.recv(4096).decode().splitlines():
                pass
            daemon.cli("status")

    assert os.listdir(daemon.root / "state")
    assert {
        path.name: path.stat().st_mode & 0o666 for path in daemon.runtime_dir.glob("*.sock")
    } == {
        "grpc.sock": 0o666,
        "login.sock": 0o666,
        "redis.sock": 0o666,
    }
    assert (
        subprocess.run([BIN_DIR / program, *args, "--check-config"], env=environment).returncode
        == 0
    )
    assert daemon.stop() == 0
