"""Finds the daemon of a job that names none, and has `kerncache start` start the user's own."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig

from kerncache._report import warn_once

_SERVICE_DIR = "/run/kerncache"
SERVICE_SOCKET = f"{_SERVICE_DIR}/grpc.sock"

# What `kerncache run` has found. It exports the same as KERNCACHE_ENDPOINT, for older clients.
_FOUND = "KERNCACHE_FOUND_ENDPOINT"
# The command has limits of its own, the longest being that for loading archives.
_SECONDS_TO_START = 330


def is_named() -> bool:
    """Whether the user has set an endpoint."""
    return os.environ.get("KERNCACHE_ENDPOINT", "") not in ("", os.environ.get(_FOUND))


def find_socket() -> str:
    """Returns that of the system's daemon if it listens, else the user's."""
    # A job stays with the daemon that `kerncache run` found, whatever it does to its environment.
    if (found := os.environ.get(_FOUND, "").removeprefix("unix:")) and _listens(found):
        return found
    own = f"{_runtime_dir()}/grpc.sock"
    # A service that is restarting keeps its directory.
    is_service = os.path.exists(_SERVICE_DIR) and (_listens(SERVICE_SOCKET) or not _listens(own))
    return SERVICE_SOCKET if is_service else own


def ensure(preload: bool) -> None:
    """Starts the user's daemon if the cache is switched on and none serves. A failure warns."""
    if os.environ.get("KERNCACHE_ENABLE") != "1" or is_named():
        return
    if _listens(find_socket()) and not (preload and os.environ.get("KERNCACHE_PRELOAD")):
        return
    if not (program := _find_program()):  # The client's package can be installed alone.
        return
    try:
        ended = subprocess.run(
            [program, "start"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_START,
            check=False,
        )
    except (OSError, subprocess.SubprocessError) as error:
        warn_once("start", f"cannot start a daemon: {error}")
    else:
        if ended.returncode:
            warn_once("start", ended.stderr.strip().removeprefix("kerncache: "))


def _find_program() -> str | None:
    """A job may name its environment's Python without having activated it."""
    directories = [
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", "posix_user"),
        *os.get_exec_path(),
    ]
    name = os.environ.get("KERNCACHE_PROGRAM") or "kerncache"
    return shutil.which(name, path=os.pathsep.join(directories))


def _runtime_dir() -> str:
    """A batch job often inherits XDG_RUNTIME_DIR from a login that has ended, or another host."""
    if base := os.environ.get("XDG_RUNTIME_DIR"):
        nearest = os.path.abspath(f"{base}/kerncache")
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if os.access(nearest, os.W_OK | os.X_OK):
            return f"{base}/kerncache"
    return f"/tmp/kerncache-{os.geteuid()}"


def _listens(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
    return True
