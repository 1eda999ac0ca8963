"""Counts how lookups end, for the worker's last line and for the daemon's statistics."""

import atexit
import contextlib
import os
import threading
from collections.abc import Hashable

from kerncache._client.transport import Key, duration
from kerncache._report import tally
from kerncache._session.link import Link
from kerncache.v1 import cache_pb2 as pb

_Outcome = pb.ReportRequest.Outcome

# A warm start has hundreds of hits, which are reported in a few calls.
_SECONDS_BETWEEN_REPORTS = 1.0
_MAX_REASON = 250  # Characters, so that the bytes stay within the daemon's limit.


class Accounts:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._used: set[Hashable] = set()
        self._start_afresh()
        atexit.register(self.report)
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._unreported: list[_Outcome] = []
        self._lock = threading.Lock()
        self._sending = threading.Lock()

    def is_first_use(self, value: Hashable) -> bool:
        """Only the first use saves time, since a local cache would have served the later ones."""
        is_first = value not in self._used
        self._used.add(value)
        return is_first

    def count_hit(self, key: pb.Key, seconds_saved: float) -> None:
        tally.hits += 1
        if seconds_saved > 0:
            tally.seconds_saved += seconds_saved
            self._queue(_Outcome(key=key, saved=duration(seconds_saved)))

    def count_miss(self) -> None:
        tally.misses += 1

    def count_rejection(self, key: pb.Key, reason: str) -> None:
        self.count_miss()
        self._queue(_Outcome(key=key, rejection=_shortened(reason)))
        self.report()

    def count_bypass(self, kind: str, name: str, reason: str) -> None:
        """For a value that cannot be cached at all."""
        tally.bypasses[reason] += 1
        self.explain(kind, name, reason)

    def explain(self, kind: str, name: str, reason: str) -> None:
        """Tells `kerncache why` of something that was done without the cache."""
        self._queue(_Outcome(key=pb.Key(kind=kind, name=name), bypass=_shortened(reason)))

    def note_local_hit(self, key: Key) -> None:
        """The entry gets the run's label, which must cover all that the job needs elsewhere."""
        request = self._link.attempt(lambda transport: transport.request(key), quiet=True)
        if request and self.is_first_use((key, None)):
            self._queue(_Outcome(key=request.key, local_hit=request))

    def report(self) -> None:
        with self._sending:
            with self._lock:
                outcomes, self._unreported = self._unreported, []
            if outcomes:
                self._link.attempt(lambda transport: transport.report(outcomes), quiet=True)

    def _queue(self, outcome: _Outcome) -> None:
        with self._lock:
            self._unreported.append(outcome)
            if len(self._unreported) == 1:
                timer = threading.Timer(_SECONDS_BETWEEN_REPORTS, self.report)
                timer.daemon = True
                with contextlib.suppress(RuntimeError):  # At exit, which reports by itself.
                    timer.start()


def _shortened(reason: str) -> str:
    return reason[:_MAX_REASON].encode(errors="replace").decode()
