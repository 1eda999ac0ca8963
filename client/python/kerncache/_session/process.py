"""What `kerncache report` is told of this process, and of the user's code in it."""

import contextlib
import os
import sys
import time
from pathlib import Path
from types import FrameType

from kerncache import _environment
from kerncache.v1 import cache_pb2 as pb

_SCHEDULERS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "KUBERNETES_SERVICE_HOST")
_NOT_THE_USERS = (os.path.dirname(os.__file__), str(Path(__file__).parents[1]), "<")


def update(process: pb.Process) -> None:
    """Fills in a message that is kept for as long as the process lives."""
    if not process.pid:
        process.pid = os.getpid()
        process.name = f"pid {process.pid}"
        process.start_time.FromNanoseconds(int(start_time() * 1e9))
        process.is_scheduled = any(name in os.environ for name in _SCHEDULERS)
    if _environment.world_size() > 1:  # Its process group may be gone by the time it exits.
        process.name = f"rank {_environment.rank()}, pid {process.pid}"
    if bytecode := getattr(sys.modules.get("torch"), "__cached__", None):
        is_there = os.path.exists(bytecode)
        process.lacks_bytecode = not is_there or os.stat(bytecode).st_mtime > start_time()


def calling_line() -> str:
    """The FILE:LINE of the innermost caller that is not of an installed package, or ""."""
    frame: FrameType | None = sys._getframe()
    while frame:
        path = frame.f_code.co_filename
        if not (path.startswith(_NOT_THE_USERS) or "-packages/" in path):
            return place(path, frame.f_lineno)
        frame = frame.f_back
    return ""


def place(path: str, line: int) -> str:
    """FILE:LINE. A path begins in the current directory, or at its package, if it is in one."""
    with contextlib.suppress(OSError):
        path = path.removeprefix(os.getcwd() + "/")
    return f"{path.rpartition('-packages/')[2]}:{line}"


def start_time() -> float:
    """As `time.time` would have given it."""
    after_name = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    since_boot = int(after_name[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - max(time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot, 0)
