"""Counts how lookups end and what they take, for the worker's last line and for the daemon."""

import atexit
import contextlib
import os
import re
import threading
import time
from collections.abc import Hashable, Iterator

from kerncache._client.transport import Key, Transport, duration
from kerncache._report import tally, warn_on_error
from kerncache._session import process
from kerncache._session.link import Link
from kerncache.v1 import cache_pb2 as pb

_Outcome = pb.ReportRequest.Outcome

# A warm start has hundreds of hits, which are reported in a few calls.
_SECONDS_BETWEEN_REPORTS = 1.0
# The call that only says when the process ended is not worth a wait.
_SECONDS_FOR_LAST_CALL = 0.25
_MAX_REASON = 250  # Characters, so that the bytes stay within the daemon's limit.
_MAX_SPAN_TEXT = 256  # Bytes.
# An object's usual repr, of which the group is its name, or else an address alone.
_REPR = re.compile(r"<(?:function )?([\w.<>]+?)(?: [^<>]*)? at 0x[0-9a-f]+>| at 0x[0-9a-f]+")


class Accounts:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._used: set[Hashable] = set()
        self.saved_by: dict[Key | None, float] = {}  # The seconds, for each value that has hit.
        self._start_afresh()
        atexit.register(self._report_at_exit)
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        # Set in a process whose parent reports for it. See `hand_over`.
        self.is_helper = False
        self._unreported: pb.ReportRequest | None = None
        self._process = pb.Process()
        # What waits and slow loads have cost, and later hits have yet to make up for.
        self._seconds_lost = 0.0
        self._lock = threading.RLock()  # A collection may close a lookup at any time.
        self._sending = threading.Lock()

    def is_first_use(self, value: Hashable) -> bool:
        """Only the first use saves time, since a local cache would have served the later ones."""
        is_first = value not in self._used
        self._used.add(value)
        return is_first

    def count_hit(self, key: pb.Key, seconds_saved: float) -> None:
        tally.hits += 1
        self._count_saving(key, seconds_saved)

    def count_wait(self, seconds: float) -> None:
        with self._lock:
            self._seconds_lost += seconds

    def count_miss(self) -> None:
        tally.misses += 1

    def count_rejection(self, key: pb.Key, reason: str) -> None:
        self.count_miss()
        self._queue(_Outcome(key=key, rejection=_readable(reason)))
        self.report()

    def count_bypass(
        self,
        kind: str,
        name: str,
        reason: str,
        activity: pb.Activity = pb.COMPILING,
        group: str = "",
        remedy: str = "",
    ) -> None:
        """For a value that cannot be cached at all, so that `activity` is done each time."""
        tally.bypasses[_readable(reason)] += 1
        self.explain(kind, name, reason, remedy)
        self.add_span(activity, time.time_ns(), Key(name, kind=kind), group=group)

    def explain(self, kind: str, name: str, reason: str, remedy: str = "") -> None:
        """Tells `kerncache why` of something that was done without the cache."""
        key = pb.Key(kind=kind, name=name)
        self._queue(_Outcome(key=key, bypass=_readable(reason), remedy=remedy))

    def add_span(
        self, activity: pb.Activity, started: int, key: Key | None = None, **texts: str
    ) -> None:
        """For a `Span` of cache.proto that ends now. `started` is by `time.time_ns`."""
        nanoseconds = max(time.time_ns() - started, 0)
        with warn_on_error("recording a compile's time"):
            span = pb.Span(activity=activity, key=vars(key) if key else None)
            span.start_time.FromNanoseconds(started)
            span.duration.FromNanoseconds(nanoseconds)
            for name, text in texts.items():  # The end of a path tells the most.
                fitted = text.encode(errors="replace")[-_MAX_SPAN_TEXT:].decode(errors="ignore")
                setattr(span, name, fitted)
            with self._adding() as request:
                request.spans.append(span)

    def note_local_hit(self, key: Key, seconds_saved: float = 0.0) -> None:
        """The entry gets the run's label, which must cover all that the job needs elsewhere."""
        request = self._link.attempt(lambda transport: transport.request(key), quiet=True)
        if request and self.is_first_use((key, None)):
            self._queue(_Outcome(key=request.key, local_hit=request))
            if key not in self.saved_by:
                self._count_saving(request.key, seconds_saved)

    def hand_over(self) -> bytes:
        """What a helper has to report, for its parent's `take_over`."""
        request = self._take()
        return request.SerializeToString() if request else b""

    def take_over(self, unreported: bytes) -> None:
        if unreported:
            with self._adding() as request:
                request.MergeFromString(unreported)

    def report(self) -> None:
        with self._sending:
            if not self.is_helper and (request := self._take()):
                self._link.attempt(lambda daemon: daemon.report(request, self._process), quiet=True)

    def _report_at_exit(self) -> None:
        def say_so(transport: Transport) -> None:
            transport.connection.timeout, usual = (
                _SECONDS_FOR_LAST_CALL,
                transport.connection.timeout,
            )
            try:
                transport.report(pb.ReportRequest(), self._process)
            finally:
                transport.connection.timeout = usual

        is_all_reported = self._process.pid and not (self._unreported or self.is_helper)
        self.report()
        if is_all_reported:
            self._link.attempt(say_so, quiet=True)

    def _count_saving(self, key: pb.Key, seconds_saved: float) -> None:
        with self._lock:
            gain = seconds_saved - self._seconds_lost
            self._seconds_lost = max(-gain, 0.0)
        if gain > 0:
            tally.seconds_saved += gain
            self._queue(_Outcome(key=key, saved=duration(gain)))

    def _queue(self, outcome: _Outcome) -> None:
        with self._adding() as request:
            request.outcomes.append(outcome)

    @contextlib.contextmanager
    def _adding(self) -> Iterator[pb.ReportRequest]:
        with self._lock:
            if not self._unreported:
                self._unreported = pb.ReportRequest()
                with warn_on_error("describing this process"):
                    process.update(self._process)
                timer = threading.Timer(_SECONDS_BETWEEN_REPORTS, self.report)
                timer.daemon = True
                with contextlib.suppress(RuntimeError):  # At exit, which reports by itself.
                    timer.start()
            yield self._unreported

    def _take(self) -> pb.ReportRequest | None:
        with self._lock:
            request, self._unreported = self._unreported, None
        return request


def _readable(reason: str) -> str:
    """Names an object where Python would give its address, which differs from run to run."""
    return _REPR.sub(r"\1", reason[:4000])[:_MAX_REASON].encode(errors="replace").decode()
