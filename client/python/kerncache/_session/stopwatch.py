"""Divides a process's wall time among its lookups, so that their costs add up to no more."""

import os
import threading
import time
from typing import ClassVar

from kerncache._report import tally
from kerncache._session.context import context
from kerncache._session.kind import Kind


class Stopwatch:
    """Times one lookup, with the making or the loading of its value.

    It leaves out waits, values of the same kind that were made at the same time, and parts that a
    hit on this value would fetch all the same. Those have stopwatches of their own.
    """

    _counted: ClassVar[dict[Kind, float]] = {}
    _lock = threading.Lock()

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._seconds: float | None = None
        with self._lock:
            self._started = self._read_clock()

    def stop(self) -> float:
        """Returns the seconds, which a later call does not change."""
        with self._lock:
            if self._seconds is None:
                self._seconds = max(0.0, self._read_clock() - self._started)
                self._counted[self._kind] = self._counted.get(self._kind, 0.0) + self._seconds
            return self._seconds * context.share_of_wall_time

    def _read_clock(self) -> float:
        counted = self._counted.items()
        others = sum(s for kind, s in counted if kind is self._kind or kind.fetched_again)
        return time.monotonic() - tally.seconds_waited - others


os.register_at_fork(after_in_child=lambda: setattr(Stopwatch, "_lock", threading.Lock()))
