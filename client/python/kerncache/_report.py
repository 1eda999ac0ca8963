"""What a worker says about the cache: warnings, long waits, and one line at exit."""

import atexit
import contextlib
import dataclasses
import logging
import os
import sys
from collections.abc import Iterator

log = logging.getLogger("kerncache")
if not log.handlers:
    _handler = logging.StreamHandler()
    _handler.setFormatter(logging.Formatter("kerncache: %(message)s"))
    log.addHandler(_handler)
    log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)

_warned: set[str] = set()


@dataclasses.dataclass
class Tally:
    hits: int = 0
    misses: int = 0
    waits: int = 0
    seconds_waited: float = 0.0
    seconds_saved: float = 0.0

    def __str__(self) -> str:
        return (
            f"{_count(self.hits, 'hit', 'hits')}, {_count(self.misses, 'miss', 'misses')}, "
            f"{_count(self.waits, 'wait', 'waits')} ({self.seconds_waited:.1f} s), "
            f"{self.seconds_saved:.1f} s of compiling saved"
        )


tally = Tally()


def warn_once(topic: str, message: str) -> None:
    """Inductor's compile processes keep quiet: their parent meets the same trouble."""
    pool = sys.modules.get("torch._inductor.compile_worker.utils")
    if topic not in _warned and getattr(pool, "in_toplevel_process", lambda: True)():
        _warned.add(topic)
        log.warning(message)


@contextlib.contextmanager
def forgiving(activity: str) -> Iterator[None]:
    """Turns a failure of the cache's own code into one warning, so that the job goes on."""
    try:
        yield
    except Exception as error:
        log.debug("while %s", activity, exc_info=True)
        warn_once(activity, f"gave up {activity}: {type(error).__name__}: {error}")


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


@atexit.register
def _sum_up() -> None:
    if tally.hits or tally.misses:
        log.info("%s", tally)


os.register_at_fork(after_in_child=lambda: vars(tally).update(vars(Tally())))
