"""Calls to the daemon: logged in, bounded in time, and safe across restarts and forks."""

import contextlib
import ctypes
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import grpc
from google.protobuf.message import Message

from kerncache import _settings
from kerncache._client import lease, own_daemon, run
from kerncache._client.endpoint import default_endpoint, dial, is_named, is_service
from kerncache._errors import Error
from kerncache._version import __version__
from kerncache.v1 import cache_pb2 as pb
from kerncache.v1.admin_pb2 import DaemonStatus, GetStatusRequest

if TYPE_CHECKING:
    from kerncache._client.relay import Relay

_T = TypeVar("_T")
_Reply = TypeVar("_Reply", bound=Message)
_Metadata = tuple[tuple[str, str | bytes], ...]

# What the first call after a restart of the daemon ends with.
_STALE_SESSION = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNAVAILABLE)
_LONGEST_TIMEOUT = 2e6  # Seconds. A socket takes little more.
_OLDEST_DAEMON = "0.2.0"  # The C++ client has the same.
# Calls that only inspect do not start a run.
_OUTSIDE_RUNS = ("Admin/", "Cache/List", "Cache/Describe")


class Connection:
    """One daemon's services. Thread-safe; connects at the first call. Failures raise `Error`.

    A method is named like "Cache/Get". `timeout` is the longest silence to put up with: the time
    in which no message moves, however long the whole call takes. With `strict`, a bad variable is
    an error and not a warning.
    """

    _all: ClassVar["weakref.WeakSet[Connection]"] = weakref.WeakSet()
    _grpc_started: ClassVar[bool] = False
    # grpcio's threads do not survive a fork, and a child that calls it all the same can hang.
    forked: ClassVar[bool] = False

    def __init__(
        self, endpoint: str | None = None, timeout: float | None = None, strict: bool = False
    ) -> None:
        if timeout is None:
            timeout = _settings.TIMEOUT.get(strict)
        if not timeout > 0:
            raise ValueError(f"timeout must be positive, not {timeout}")
        _settings.LABEL.get(strict)
        self._endpoint = endpoint
        self._strict = strict
        self.timeout = min(timeout, _LONGEST_TIMEOUT)
        self._lock = threading.Lock()
        self._session: tuple[grpc.Channel, _Metadata] | None = None
        self._closings = 0
        self._made_relay: Relay | None = None
        self._reached = ""  # The endpoint of the latest session.
        self._all.add(self)

    @property
    def endpoint(self) -> str:
        return self._endpoint or default_endpoint(self._strict)

    def call(self, method: str, request: Message, reply: type[_Reply]) -> _Reply:
        """Sends one message and returns one."""
        if self.forked:
            return cast(_Reply, self._relay.call(method, request, reply))

        def attempt(channel: grpc.Channel, metadata: _Metadata) -> _Reply:
            stub = channel.unary_unary(_path(method), _serialize, reply.FromString)
            return stub(request, timeout=self.timeout, metadata=metadata)

        return self._logged_in(method, attempt)

    def upload(
        self, method: str, requests: Callable[[], Iterator[Message]], reply: type[_Reply]
    ) -> _Reply:
        """Sends all of `requests()`, which may be called twice."""
        if self.forked:
            return cast(_Reply, self._relay.upload(method, requests, reply))
        failures: list[Exception] = []

        def timed_requests(silence: _SilenceTimer) -> Iterator[Message]:
            # grpcio reads the messages in another thread, and reports a failure there as UNKNOWN.
            try:
                for request in requests():
                    with silence:
                        yield request
                silence.begin()
            except Exception as failure:
                failures.append(failure)
                raise

        def attempt(channel: grpc.Channel, metadata: _Metadata) -> _Reply:
            stub = channel.stream_unary(_path(method), _serialize, reply.FromString)
            silence = _SilenceTimer(self.timeout)
            call = stub.future(timed_requests(silence), metadata=metadata)
            try:
                while not silence.tick():
                    with contextlib.suppress(grpc.FutureTimeoutError):
                        return call.result(silence.interval)
                raise silence.error()
            finally:
                call.cancel()

        try:
            return self._logged_in(method, attempt)
        except Error:
            if failures:
                raise failures[0] from None
            raise

    def stream(
        self, method: str, request: Message, reply: type[_Reply], pause: float = 0.0
    ) -> Generator[_Reply, None, None]:
        """Sends one message and yields the replies. Closing the generator cancels the call.

        `pause` is a silence that is normal for this method, and adds to the timeout. A lease is
        asked for again if the daemon restarts.
        """
        if self.forked:
            yield from self._relay.stream(method, request, reply, pause)
            return
        closings, asked = self._closings, itertools.count()

        def ask(message: Message) -> tuple[_TimedStream, Any]:
            def attempt(channel: grpc.Channel, metadata: _Metadata) -> tuple[_TimedStream, Any]:
                stub = channel.unary_stream(_path(method), _serialize, reply.FromString)
                call = _TimedStream(stub(message, metadata=metadata), self.timeout + pause)
                first = call.read()
                call.translate = functools.partial(self._error, channel=channel)
                return call, first

            return self._logged_in(method, attempt)

        def ask_unless_closed(message: Message) -> tuple[_TimedStream, Any]:
            if next(asked) > 0 and self._closings != closings:
                raise lease.Closed
            return ask(message)

        if isinstance(request, pb.LeaseRequest):
            events = lease.follow(ask_unless_closed, request, 2 * self.timeout)
            yield from cast(Iterator[_Reply], events)
            return
        call, message = ask(request)
        try:
            while message is not None:
                yield message
                message = call.read()
        finally:
            call.cancel()

    def close(self) -> None:
        """Ends the calls in flight. A later call connects again."""
        if self._made_relay:
            self._made_relay.close()
        with self._lock:
            session, self._session = self._session, None
            self._closings += 1
        if session:
            session[0].close()

    @staticmethod
    def code_name(number: int) -> str:
        """Returns the `Error.code` for a status that a message carries as a number."""
        return next((code.name for code in grpc.StatusCode if code.value[0] == number), "UNKNOWN")

    @property
    def _relay(self) -> "Relay":
        from kerncache._client.relay import Relay

        with self._lock:
            if not self._made_relay:
                # The helper's environment is that of its start, so only the search is left to it.
                named = self._endpoint or is_named()
                endpoint = self.endpoint if named else None
                self._made_relay = Relay(endpoint, self.timeout, self._strict)
            return self._made_relay

    def _logged_in(self, method: str, attempt: Callable[[grpc.Channel, _Metadata], _T]) -> _T:
        of_run = () if method.startswith(_OUTSIDE_RUNS) else run.metadata()
        session, may_retry = None, True
        while True:
            try:
                session = self._connect(replacing=session)
                return attempt(session[0], session[1] + of_run)
            except grpc.RpcError as failure:
                if not may_retry or failure.code() not in _STALE_SESSION:
                    raise self._error(failure, session[0] if session else None) from None
                may_retry = False

    def _connect(self, replacing: object = None) -> tuple[grpc.Channel, _Metadata]:
        with self._lock:
            if self._session is replacing:
                self._session = None
            if session := self._session:
                return session
        # Outside the lock, so that threads do not queue up behind a frozen daemon.
        is_first = not self._reached
        if self._may_start_daemon():
            own_daemon.ensure(preload=is_first)
        channel, metadata, version = self._handshake()
        if version != __version__ and is_first and self._may_start_daemon():
            channel.close()  # A daemon is replaced only while it has no client.
            own_daemon.ensure(preload=True, replace=True)
            channel, metadata, version = self._handshake()
        if _numbers(version) < _numbers(_OLDEST_DAEMON):
            channel.close()
            raise Error(
                "FAILED_PRECONDITION",
                f"the daemon at {self._reached} is kerncached {version}, and this client needs"
                f" {_OLDEST_DAEMON} or later: have its admin upgrade and restart it or, if it is"
                " your own, run `kerncache stop` once its jobs have ended",
            )
        with self._lock:
            session = self._session = self._session or (channel, metadata)
        if session[0] is not channel:
            channel.close()
        return session

    def _may_start_daemon(self) -> bool:
        """The system's daemon comes back by itself, and has the entries that this job has used."""
        return not (self._endpoint or is_service(self._reached))

    def _handshake(self) -> tuple[grpc.Channel, _Metadata, str]:
        """Connects, logs in, and asks for the daemon's version."""
        Connection._grpc_started = True  # First, since another thread may fork at any moment.
        channel, token = dial(endpoint := self.endpoint, self.timeout)
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        stub = channel.unary_unary(_path("Admin/GetStatus"), _serialize, DaemonStatus.FromString)
        version = stub(GetStatusRequest(), timeout=self.timeout, metadata=metadata).version
        self._reached = endpoint
        return channel, metadata, version

    def _error(self, failure: grpc.RpcError, channel: grpc.Channel | None) -> Error:
        code, message = failure.code().name, failure.details() or ""
        if code == "UNAVAILABLE":
            # The next daemon there must be checked anew, so the session is dropped.
            with self._lock:
                if self._session and self._session[0] is channel:
                    self._session = None
            message = f"cannot reach a daemon at {self.endpoint}: {message}"
        elif code == "DEADLINE_EXCEEDED":
            message = f"{self.endpoint} did not answer in time"
        return Error(code, message)

    @classmethod
    def _after_fork(cls) -> None:
        cls.forked = cls._grpc_started
        for connection in cls._all:
            _never_destroy(connection._session)
            connection._session = None
            connection._lock = threading.Lock()


class _SilenceTimer:
    """Times how long one read or write has waited. As a context manager, it spans that wait.

    Counting ticks, not reading a clock, keeps a pause of this process from counting as the
    daemon's silence.
    """

    _TICKS = 20

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.interval = timeout / self._TICKS
        # Replaced whole, so that a tick in another thread cannot undo the change.
        self._ticks: Iterator[int] = itertools.repeat(0)

    def begin(self) -> None:
        self._ticks = itertools.count()

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, *exception: object) -> None:
        self._ticks = itertools.repeat(0)

    def tick(self) -> bool:
        """Call every `interval` seconds. Returns whether the time is up."""
        return next(self._ticks) >= self._TICKS

    def error(self) -> Error:
        return Error("DEADLINE_EXCEEDED", f"the daemon did not answer in {self._timeout:g} s")


class _TimedStream:
    """A reply stream whose reads give up after a silence, for which grpcio has no setting."""

    _open: ClassVar["weakref.WeakSet[_TimedStream]"] = weakref.WeakSet()

    def __init__(self, call: Any, timeout: float) -> None:
        self._call = call
        self._silence = _SilenceTimer(timeout)
        self._timed_out = False
        self.translate: Callable[[grpc.RpcError], Error] | None = None
        self._ended = threading.Event()
        self._pid = os.getpid()
        self._open.add(self)
        threading.Thread(target=self._watch, name="kerncache-watch", daemon=True).start()

    def read(self, no_timeout: bool = False) -> Any:
        """Returns the next message, or None at the end. With `no_timeout`, waits for ever."""
        try:
            with contextlib.nullcontext() if no_timeout else self._silence:
                return next(self._call, None)
        except BaseException as failure:
            self.cancel()
            if self._timed_out:
                raise self._silence.error() from None
            if self.translate and isinstance(failure, grpc.RpcError):
                raise self.translate(failure) from None
            raise

    def cancel(self) -> None:
        if os.getpid() == self._pid:
            self._ended.set()
            self._call.cancel()

    def _watch(self) -> None:
        while not self._ended.wait(self._silence.interval):
            if self._silence.tick():
                self._timed_out = True
                self.cancel()

    @classmethod
    def _after_fork(cls) -> None:
        for stream in cls._open:
            _never_destroy(stream)


def _numbers(version: str) -> list[int]:
    return [int(part) if part.isdecimal() else 0 for part in version.split(".")]


def _path(method: str) -> str:
    return f"/kerncache.v1.{method}"


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


def _never_destroy(inherited: object) -> None:
    """Keeps a forked child from running grpcio's destructors, even as the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


os.register_at_fork(after_in_child=Connection._after_fork)
os.register_at_fork(after_in_child=_TimedStream._after_fork)
