"""A lease's stream, carried across restarts of the daemon."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator
from datetime import timedelta
from typing import Any, Protocol

from kerncache._errors import Error
from kerncache.v1 import cache_pb2 as pb

_RETRY_PAUSE = 0.2
# What a call ends with while the daemon stops, is down or has just started.
_RESTARTING = ("CANCELLED", "UNKNOWN", "UNAVAILABLE", "UNAUTHENTICATED")


class Closed(Exception):
    """The caller has closed the client, which ends its leases."""


class Stream(Protocol):
    def read(self, no_timeout: bool = False) -> Any: ...
    def cancel(self) -> None: ...


# Starts a call, and returns it with its first event. Raises `Closed` once the client is closed.
Ask = Callable[[pb.LeaseRequest], tuple[Stream, Any]]


def follow(
    ask: Ask, request: pb.LeaseRequest, outage: float
) -> Generator[pb.LeaseEvent, None, None]:
    """Yields the events up to GRANTED, and then keeps the lease until the generator is closed.

    A waiter gives a daemon that has gone `outage` seconds to come back.
    """
    request.resumable = True
    deadline = time.monotonic() + request.max_wait.ToTimedelta().total_seconds()
    stream, event = ask(request)
    try:
        while event is not None and event.state != pb.LeaseEvent.GRANTED:
            yield event
            try:
                event = stream.read()
            except Error as error:
                if error.code not in _RESTARTING:
                    raise
                stream, event = _wait_again(ask, request, deadline, outage)
        if event is not None:
            with contextlib.closing(_Holder(ask, request, stream)):
                yield event
    finally:
        stream.cancel()


def _wait_again(
    ask: Ask, request: pb.LeaseRequest, deadline: float, outage: float
) -> tuple[Stream, Any]:
    give_up = min(deadline, time.monotonic() + outage)
    request.was_waiting = True
    while True:
        time.sleep(_RETRY_PAUSE)
        request.max_wait.FromTimedelta(timedelta(seconds=max(deadline - time.monotonic(), 0)))
        try:
            return ask(request)
        except Closed:
            raise Error("CANCELLED", "the client was closed") from None
        except Error as error:
            if error.code not in _RESTARTING or time.monotonic() > give_up:
                raise


class _Holder:
    """Watches a granted lease from a thread, and takes it again whenever its stream breaks."""

    def __init__(self, ask: Ask, request: pb.LeaseRequest, stream: Stream) -> None:
        self._ask, self._request, self._stream = ask, request, stream
        self._since = time.monotonic()
        self._pid = os.getpid()
        self._released = threading.Event()
        threading.Thread(target=self._keep, name="kerncache-lease", daemon=True).start()

    def close(self) -> None:
        if os.getpid() == self._pid:
            self._released.set()
            self._stream.cancel()

    def _keep(self) -> None:
        with contextlib.suppress(Closed):
            while self._breaks() and self._take_again():
                pass
        self._stream.cancel()

    def _breaks(self) -> bool:
        try:
            while self._stream.read(no_timeout=True) is not None:
                pass
        except Error as error:
            return error.code in _RESTARTING
        return False

    def _take_again(self) -> bool:
        while not self._released.wait(_RETRY_PAUSE):
            self._request.held_for.FromTimedelta(timedelta(seconds=time.monotonic() - self._since))
            try:
                self._stream, event = self._ask(self._request)
            except Error as error:
                if error.code in (*_RESTARTING, "DEADLINE_EXCEEDED"):
                    continue
                break
            granted = event is not None and event.state == pb.LeaseEvent.GRANTED
            return granted and not self._released.is_set()
        return False
