"""What a worker says about the cache: warnings, long waits, and one line at exit."""

import atexit
import collections
import contextlib
import dataclasses
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator


class _ToStderr(logging.Handler):
    """Unlike StreamHandler, follows sys.stderr when a program redirects it for a while."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):
            sys.stderr.write(f"kerncache: {self.format(record)}\n")


log = logging.getLogger("kerncache")
if not log.handlers:
    log.addHandler(_ToStderr())
    log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)

_SECONDS_BETWEEN_ANNOUNCEMENTS = 5.0
_SECONDS_BEFORE_PROGRESS = 2.0
_SECONDS_BETWEEN_PROGRESS = 0.25
_MAX_REASON_SHOWN = 160
_HANDED_OVER = ("hits", "misses", "seconds_saved", "checked", "unchecked", "differences")

_warned: set[str] = set()
# A tool says here when this process is a helper, whose parent gives the same warnings.
quiet_when: list[Callable[[], bool]] = []


@dataclasses.dataclass
class Tally:
    """The counts for the line at exit."""

    hits: int = 0
    misses: int = 0
    waits: int = 0
    seconds_waited: float = 0.0
    seconds_saved: float = 0.0
    gemms: int = 0
    gemms_served: int = 0
    bypasses: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    # Under --check: the hits of each kind that were compared, and how many could not be.
    checked: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    unchecked: int = 0
    differences: list[str] = dataclasses.field(default_factory=list)

    def hand_over(self) -> "Tally":
        """For a helper process, whose parent speaks for it. Its waits overlap the parent's work."""
        counts = Tally()
        for name in _HANDED_OVER:
            vars(counts)[name], vars(self)[name] = vars(self)[name], vars(counts)[name]
        return counts

    def take_over(self, counts: "Tally") -> None:
        for name in _HANDED_OVER:
            vars(self)[name] += vars(counts)[name]

    def __str__(self) -> str:
        text = (
            f"{_count(self.hits, 'hit', 'hits')}, {_count(self.misses, 'miss', 'misses')}, "
            f"{_count(self.waits, 'wait', 'waits')} ({self.seconds_waited:.1f} s), "
            f"{self.seconds_saved:.1f} s of compiling saved"
        )
        if self.gemms:
            text += f"; {self.gemms_served:,} of {self.gemms:,} products on tuned kernels"
        if self.checked or self.unchecked:
            text += f"; {self._describe_checks()}"
        if not self.bypasses:
            return text
        (reason, _), *others = self.bypasses.most_common()
        # A reason can quote the job's own names.
        shown = _printable(reason[:_MAX_REASON_SHOWN])
        more = "; `kerncache why` has the other reasons" if others else ""
        return f"{text}; {_count(self.bypasses.total(), 'bypass', 'bypasses')} ({shown}{more})"

    def _describe_checks(self) -> str:
        text = f"{_count(self.checked.total(), 'hit', 'hits')} checked, "
        text += _count(len(self.differences), "difference", "differences")
        if self.differences:
            more = "; `kerncache why` has the others" if self.differences[1:] else ""
            text += f" ({_printable(self.differences[0])}{more})"
        return f"{text}, {self.unchecked} not comparable" if self.unchecked else text


tally = Tally()


class Progress:
    """A line on a terminal that says how a long step is going, and is gone afterwards."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _SECONDS_BEFORE_PROGRESS
        self._shown = False

    def show(self, text: str) -> None:
        if (now := time.monotonic()) >= self._due and log.isEnabledFor(logging.INFO):
            self._due = now + _SECONDS_BETWEEN_PROGRESS
            self._write(f"kerncache: {_printable(text)}")

    def end(self) -> None:
        if self._shown:
            self._write("")

    def _write(self, line: str) -> None:
        with contextlib.suppress(Exception):  # Stderr is no terminal, or no file at all.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            # The cursor is left in front, so that the job's next line covers this one.
            sys.stderr.write(f"{line[: width - 1]}\x1b[K\r")
            sys.stderr.flush()
            self._shown = True


class Wait:
    """A possible wait for another worker. Many threads may be in one at the same time."""

    _last_announcement = 0.0
    _last_end = 0.0

    def __init__(self, subject: str, announce_at_once: bool) -> None:
        self._subject = subject
        self._announce_at_once = announce_at_once
        self._started = time.monotonic()
        self.holder = ""  # The latest. Empty unless it has waited.
        # Set at its end. It leaves out what another thread has already counted.
        self.seconds = 0.0
        self._announced_holder: str | None = None
        self._progress = Progress()

    def note(self, holder: str) -> None:
        self.holder = holder
        now = time.monotonic()
        due = now - max(self._started, Wait._last_announcement) > _SECONDS_BETWEEN_ANNOUNCEMENTS
        if holder != self._announced_holder and (due or self._announce_at_once):
            self._announced_holder, Wait._last_announcement = holder, now
            log.info("waiting for %s, which %s is making", self._subject, holder)
        self._progress.show(f"waited {now - self._started:.0f} s for {self._subject}")

    def end(self) -> None:
        self._progress.end()
        if self.holder:
            since, Wait._last_end = max(self._started, Wait._last_end), time.monotonic()
            self.seconds = Wait._last_end - since
            tally.waits += 1
            tally.seconds_waited += self.seconds


def warn_once(topic: str, message: str) -> None:
    if topic not in _warned and not any(is_quiet() for is_quiet in quiet_when):
        _warned.add(topic)
        log.warning(message)


@contextlib.contextmanager
def warn_on_error(activity: str) -> Iterator[None]:
    """Turns a failure of the cache's own code into one warning, so that the job goes on."""
    try:
        yield
    except Exception as error:
        log.debug("while %s", activity, exc_info=True)
        warn_once(activity, f"gave up {activity}: {type(error).__name__}: {error}")


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"


@atexit.register
def _sum_up() -> None:
    if any((tally.hits, tally.misses, tally.bypasses, tally.gemms, tally.checked, tally.unchecked)):
        log.info("%s", tally)


os.register_at_fork(after_in_child=lambda: vars(tally).update(vars(Tally())))
