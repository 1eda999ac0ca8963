"""Pauses Python's garbage collector, or its full collections."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator

_NEVER = 2**31 - 1
# Far more objects than Python lets gather between two collections, or freezes by itself.
_MANY = 5000

# In collections of the middle generation. A large model's compile has about as many.
_LONGEST_DELAY = 200

# What ends each pause that is under way.
_resumptions: list[Callable[[], None]] = []
_delay = 0


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """For work that makes objects by the million and frees few: each full collection is slow."""
    if not gc.isenabled():
        yield
        return
    with _ending_with(gc.enable):
        gc.disable()
        yield


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """What a large import makes is there to stay, so it goes straight to the oldest generation."""
    with without_collections():
        yield
        if gc.get_count()[0] > _MANY:
            _make_all_old()


@contextlib.contextmanager
def without_full_collections() -> Iterator[None]:
    """For longer work. Young garbage is still freed, and the rest by the next full collection."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        yield
        return
    with _ending_with(lambda: gc.set_threshold(*gc.get_threshold()[:2], old)):
        gc.set_threshold(young, middle, _NEVER)
        yield
        if gc.isenabled() and gc.get_count()[2] > old:
            _delay_full_collection()


def _delay_full_collection() -> None:
    """One is overdue. It now waits until the job itself has made more objects, if it ever does."""
    global _delay
    _delay += gc.get_count()[2]
    if _delay > _LONGEST_DELAY:  # Or a job that goes on compiling would never have one.
        _delay = 0
    else:
        gc.collect(1)
        _make_all_old()


def _make_all_old() -> None:
    """Also restarts the count towards a full collection. It would undo the job's own freeze."""
    if gc.get_freeze_count() < _MANY:
        gc.freeze()
        gc.unfreeze()


@contextlib.contextmanager
def _ending_with(resume: Callable[[], None]) -> Iterator[None]:
    _resumptions.append(resume)
    try:
        yield
    finally:
        _resumptions.remove(resume)
        resume()


def _resume_in_child() -> None:
    """A forked child, such as a DataLoader's, would never leave the block."""
    for resume in _resumptions:
        resume()


os.register_at_fork(after_in_child=_resume_in_child)
