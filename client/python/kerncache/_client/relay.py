"""Makes the calls of a forked child, in which grpcio would hang, in a fresh helper process.

The child hands the helper one socket for each call, and closes it to end the call. The helper ends
when the child does. Both run the same package for the same user, so they exchange pickles.
"""

import contextlib
import functools
import os
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection as Pipe
from typing import Any, ClassVar

from kerncache._errors import Error

# The second fork keeps the helper from being a child that the job might wait for.
_MAIN = """import os; os.fork() and os._exit(0)
from kerncache._client import connection, relay; relay.serve(connection.Connection)"""


class Relay:
    """The calls of a `Connection` that was made with `settings`."""

    _helper: ClassVar[socket.socket | None] = None
    _lock = threading.Lock()
    _all_pipes: ClassVar["weakref.WeakSet[Pipe]"] = weakref.WeakSet()

    def __init__(self, *settings: object) -> None:
        self._settings = settings
        self._pipes: weakref.WeakSet[Pipe] = weakref.WeakSet()

    def call(self, *arguments: object) -> Any:
        with self._begin("call", arguments) as pipe:
            return _receive(pipe)

    def upload(self, method: str, requests: Callable[[], Iterator[object]], reply: type) -> Any:
        with self._begin("upload", (method, list(requests()), reply)) as pipe:
            return _receive(pipe)

    def stream(self, *arguments: object) -> Generator[Any, None, None]:
        with self._begin("stream", arguments) as pipe:
            while (message := _receive(pipe)) is not None:
                yield message
                pipe.send("more")

    def close(self) -> None:
        for pipe in list(self._pipes):
            with contextlib.suppress(OSError), socket.socket(fileno=os.dup(pipe.fileno())) as end:
                end.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _begin(self, shape: str, arguments: tuple[object, ...]) -> Iterator[Pipe]:
        try:
            with self._open_pipe() as pipe:
                self._pipes.add(pipe)
                pipe.send((self._settings, shape, arguments))
                yield pipe
        except (OSError, EOFError, subprocess.SubprocessError) as error:
            raise Error("UNAVAILABLE", f"this forked process lost its helper: {error!r}") from None

    @classmethod
    def _open_pipe(cls) -> Pipe:
        ours, theirs = socket.socketpair()
        with cls._lock, ours, theirs:
            try:
                cls._helper = cls._helper or _start_helper()
                socket.send_fds(cls._helper, [b"."], [theirs.fileno()])
            except OSError:
                cls._helper = None
                raise
            ours.setblocking(True)
            pipe = Pipe(ours.detach())
            cls._all_pipes.add(pipe)
            return pipe

    @classmethod
    def _after_fork(cls) -> None:
        """A copy in a grandchild would keep the helper and its leases alive."""
        for inherited in filter(None, [cls._helper, *cls._all_pipes]):
            inherited.close()
        cls._helper, cls._lock = None, threading.Lock()


def _start_helper() -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        subprocess.run(
            [sys.executable, "-c", _MAIN],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,
            check=True,
        )
    return ours


def _receive(pipe: Pipe) -> Any:
    if isinstance(message := pipe.recv(), Error):
        raise message
    return message


def serve(connection_class: Callable[..., Any]) -> None:
    """The helper's main function."""
    connect = functools.cache(connection_class)
    child = socket.socket(fileno=0)
    child.setblocking(True)
    while descriptors := socket.recv_fds(child, 1, 1)[1]:
        os.set_blocking(descriptors[0], True)
        threading.Thread(target=_answer, args=(Pipe(descriptors[0]), connect), daemon=True).start()
    os._exit(0)


def _answer(pipe: Pipe, connect: Callable[..., Any]) -> None:
    with contextlib.suppress(OSError, EOFError), pipe:
        settings, shape, (method, request, *rest) = pipe.recv()
        try:
            connection = connect(*settings)
            if shape == "call":
                pipe.send(connection.call(method, request, *rest))
            elif shape == "upload":
                pipe.send(connection.upload(method, lambda: iter(request), *rest))
            else:
                with contextlib.closing(connection.stream(method, request, *rest)) as messages:
                    for message in messages:
                        pipe.send(message)
                        pipe.recv()  # Fails as soon as the child closes the stream.
                pipe.send(None)
        except Error as error:
            pipe.send(error)


os.register_at_fork(after_in_child=Relay._after_fork)
