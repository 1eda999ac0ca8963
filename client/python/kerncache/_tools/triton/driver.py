"""Loads Triton's driver while a graph is still traced. Building its C module takes a second."""

import contextlib
import sys
import threading

from kerncache._tools.triton.internals import DRIVER, runtime

_threads: list[threading.Thread] = []


def start_loading() -> None:
    if runtime.module_name in sys.modules and DRIVER.fits():
        _threads.append(thread := threading.Thread(target=_load, name="kerncache-triton"))
        thread.start()


def finish_loading() -> None:
    while _threads:
        _threads.pop().join()


def _load() -> object:
    with contextlib.suppress(Exception):  # A compile that needs the driver fails in the same way.
        return runtime.driver.active
    return None
