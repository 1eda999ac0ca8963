"""Pauses Python's garbage collector, or its full collections."""

import contextlib
import gc
from collections.abc import Iterator

_NEVER = 2**31 - 1


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """For work that makes objects by the million and frees few: each full collection is slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def without_full_collections() -> Iterator[None]:
    """For longer work. Young garbage is still freed, and the rest soon after the block."""
    young, middle, old = gc.get_threshold()
    if old == _NEVER:
        yield
        return
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.set_threshold(*gc.get_threshold()[:2], old)
