"""Has `kerncache start` start the user's own daemon, for a job that names none."""

import os
import shutil
import subprocess
import sys
import sysconfig

from kerncache import _settings
from kerncache._client.endpoint import is_named, is_served
from kerncache._report import warn_once

# The command has limits of its own, the longest being that for loading archives.
_SECONDS_TO_START = 330


def ensure(preload: bool, replace: bool = False) -> None:
    """Starts the user's daemon if the cache is switched on and none serves. A failure warns.

    With `replace`, one of another release is replaced if it is idle. The caller reports the rest.
    """
    if not _settings.ENABLE.get() or is_named():
        return
    if not replace and is_served() and not (preload and _settings.PRELOAD.get()):
        return
    if not (program := find_program()):  # The client's package can be installed alone.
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
        if ended.returncode and not replace:
            warn_once("start", ended.stderr.strip().removeprefix("kerncache: "))


def find_program() -> str | None:
    """A job may name its environment's Python without having activated it."""
    directories = [
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", "posix_user"),
        *os.get_exec_path(),
    ]
    return shutil.which(_settings.PROGRAM.get(), path=os.pathsep.join(directories))
