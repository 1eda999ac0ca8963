"""Has the `kerncache` command start the user's own daemon for a job, and wait for its uploads."""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import sysconfig

from kerncache import _settings
from kerncache._client.endpoint import default_endpoint, is_named, is_served, is_service
from kerncache._report import warn_once

# The command has limits of its own, the longest being that for loading archives.
_SECONDS_FOR_COMMAND = 330
# Each may give the daemon a bucket or a shared directory.
_REMOTE_VARIABLES = (
    _settings.SHARE.name,
    "KERNCACHED_SHARE",
    "KERNCACHED_REMOTE",
    "KERNCACHED_CONFIG",
)


def ensure(preload: bool, replace: bool = False) -> None:
    """Starts the user's daemon if the cache is switched on and none serves. A failure warns.

    With `replace`, one of another release is replaced if it is idle. The caller reports the rest.
    """
    if not _settings.ENABLE.get():
        return
    if is_named():
        if _settings.SHARE.get():
            warn_once("share", "ignoring KERNCACHE_SHARE, since an endpoint is named")
        return
    if not replace and is_served() and not (preload and _settings.PRELOAD.get()):
        _check_settings()
    elif (complaint := _run("start")) and not replace:
        warn_once("start", complaint)
    _flush_at_exit()


def _lacks_run() -> bool:
    """Whether the daemon is the user's own, and no `kerncache run` on this host looks after it."""
    return _settings.RUN_HOST.get() != os.uname().nodename and not is_service(default_endpoint())


@functools.cache
def _check_settings() -> None:
    """Has a daemon with other settings than this job's replaced, or else warns of it."""
    has_settings = _settings.SHARE.get() or any(n.startswith("KERNCACHED_") for n in os.environ)
    # Any other trouble shows when the job connects.
    if has_settings and _lacks_run() and (complaint := _run("start")).startswith("ignoring "):
        warn_once("start", complaint)


@functools.cache
def _flush_at_exit() -> None:
    """A container or a batch job takes the daemon with it, and so whatever that has yet to send."""
    if any(map(os.environ.get, _REMOTE_VARIABLES)) and _lacks_run():
        atexit.register(_flush, os.getpid())


def _flush(pid: int) -> None:
    if os.getpid() == pid and is_served() and (complaint := _run("flush")):
        warn_once("flush", complaint)


def _run(command: str) -> str:
    """Returns its error or warning, if it has any."""
    if not (program := find_program()):  # The client's package can be installed alone.
        return ""
    try:
        ended = subprocess.run(
            [program, command],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_FOR_COMMAND,
            check=False,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return f"cannot run `kerncache {command}`: {error}"
    return ended.stderr.strip().rpartition("\n")[2].removeprefix("kerncache: ")


def find_program() -> str | None:
    """A job may name its environment's Python without having activated it."""
    directories = [
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", "posix_user"),
        *os.get_exec_path(),
    ]
    return shutil.which(_settings.PROGRAM.get(), path=os.pathsep.join(directories))
