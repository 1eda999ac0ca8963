"""The daemon's calls on entries, with no notion of what a value means."""

import contextlib
import dataclasses
import io
import itertools
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from kerncache import _settings
from kerncache._client.connection import Connection
from kerncache._errors import MISSES, Error, ignoring_miss
from kerncache._report import Progress, warn_once
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb

Fields = Mapping[str, str] | None
_T = TypeVar("_T")
_Message = TypeVar("_Message", bound=Message)

PIECE_SIZE = 1 << 20
_MAX_BATCH = 1000
# With the largest request on top, a batch stays under gRPC's 4 MiB.
_MAX_BATCH_BYTES = 3 << 20
# In seconds. The daemon repeats a lease's state every second.
_LEASE_PAUSE = 2.0
_LONGEST_WAIT = 365 * 86400.0
# Tells apart processes that have the same number and host name, as in containers.
_INTERPRETER = secrets.token_hex(4)


@dataclasses.dataclass(frozen=True)
class Key:
    """Names an entry within a namespace. A `rank` of None means that all ranks share it."""

    name: str
    _: dataclasses.KW_ONLY
    kind: str = "blob"
    config_hash: str = ""
    rank: int | None = None

    def __post_init__(self) -> None:
        if self.rank is not None and not 0 <= self.rank < 2**32:
            raise ValueError(f"rank must be from 0 to 2**32 - 1, or None, not {self.rank}")


@dataclasses.dataclass(frozen=True)
class Value:
    """An entry's description and its files. Plain bytes are the one file named ""."""

    entry: pb.Entry
    files: dict[str, bytes]


class Transport:
    """Thread-safe. A miss is None; a failure raises `Error`. Takes the arguments of `Client`.

    A bad variable costs a warning and gives way to the default, unless `strict` is set.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        namespace: str | None = None,
        read_namespaces: Sequence[str] | None = None,
        timeout: float | None = None,
        strict: bool = False,
    ) -> None:
        if isinstance(read_namespaces, str):
            raise TypeError("read_namespaces must be a list of names, not a string")
        if namespace is None:
            namespace = _settings.NAMESPACE.get(strict)
        self._readable: list[str] | None = None
        # One variable serves many jobs and users, whereas an argument is meant for this one.
        self._skips_unreadable = read_namespaces is None
        if read_namespaces is None:
            read_namespaces = _settings.READ_NAMESPACES.get(strict)
        self._namespace = namespace
        self._read_namespaces = [name.strip() for name in read_namespaces if name.strip()]
        self.connection = Connection(endpoint, timeout, strict)

    def home_namespace(self) -> str:
        request = admin_pb2.GetStatusRequest()
        return self.connection.call(
            "Admin/GetStatus", request, admin_pb2.DaemonStatus
        ).home_namespace

    def key(self, key: Key) -> pb.Key:
        return pb.Key(
            namespace=self._namespace,
            config_hash=key.config_hash,
            rank=key.rank,
            kind=key.kind,
            name=key.name,
        )

    def request(self, key: Key, fields: Fields = None, or_shared: bool = False) -> pb.GetRequest:
        return pb.GetRequest(
            key=self.key(key),
            read_namespaces=self._readable_namespaces(),
            or_shared=or_shared,
            fields=fields,
        )

    def _readable_namespaces(self) -> list[str]:
        """No `cached_property`: before Python 3.12 that has a lock, which a fork can leave held."""
        if self._readable is None:
            named = self._read_namespaces
            self._readable = [n for n in named if not self._skips_unreadable or self._may_read(n)]
        return self._readable

    def _may_read(self, namespace: str) -> bool:
        self.home_namespace()  # A daemon that is not trusted is no namespace's fault.
        try:
            self.describe(pb.Key(namespace=namespace, name="probe"))
        except Error as error:
            if error.code not in ("PERMISSION_DENIED", "INVALID_ARGUMENT"):
                raise
            warn_once(namespace, f"ignoring {namespace!r} in KERNCACHE_READ_NAMESPACES: {error}")
            return False
        return True

    def download(self, request: pb.GetRequest) -> Generator[pb.GetResponse, None, None]:
        return self.connection.stream("Cache/Get", request, pb.GetResponse)

    def fetch(self, request: pb.GetRequest) -> Value | None:
        # A stream costs grpcio two threads, which take longer to start than most values to arrive.
        return self.fetch_many([request])[0]

    def _fetch_large(self, request: pb.GetRequest) -> Value | None:
        with ignoring_miss(), contextlib.closing(self.download(request)) as replies:
            return _assemble(replies)
        return None

    def fetch_many(self, requests: Sequence[pb.GetRequest]) -> list[Value | None]:
        values: list[Value | None] = []
        for some in _batches(requests):
            batch = pb.BatchGetRequest(requests=some)
            reply = self.connection.call("Cache/BatchGet", batch, pb.BatchGetResponse)
            if len(reply.results) != len(batch.requests):
                raise Error("INTERNAL", "the daemon's reply leaves out keys")
            for request, result in zip(batch.requests, reply.results, strict=True):
                if result.HasField("value"):
                    values.append(_assemble(iter([result.value])))
                elif (code := Connection.code_name(result.code)) == "OK":
                    values.append(self._fetch_large(request))
                elif code in MISSES:
                    values.append(None)
                else:
                    raise Error(code, result.message)
        return values

    def store(
        self,
        key: pb.Key,
        files: Mapping[str, bytes],
        cost: float,
        fields: Fields,
        max_variants: int = 0,
    ) -> None:
        views = {path: memoryview(data).cast("B") for path, data in files.items()}

        def pieces() -> Iterator[bytes]:
            for view in views.values():
                for start in range(0, len(view), PIECE_SIZE):
                    yield view[start : start + PIECE_SIZE].tobytes()

        header = pb.PutHeader(
            key=key,
            files=[pb.File(path=path, size=len(view)) for path, view in views.items()],
            cost=duration(cost),
            fields=fields,
            max_variants=max_variants,
        )
        self.upload(header, pieces)

    def upload(self, header: pb.PutHeader, pieces: Callable[[], Iterable[bytes]]) -> None:
        def requests() -> Iterator[pb.PutRequest]:
            yield pb.PutRequest(header=header)
            size = sum(file.size for file in header.files)
            for piece in _with_progress(_joined(pieces()), f"storing {header.key.name}", size, len):
                yield pb.PutRequest(data=piece)

        self.connection.upload("Cache/Put", requests, pb.Entry)

    def describe(self, key: pb.Key) -> pb.Entry | None:
        with ignoring_miss():
            return self.connection.call("Cache/Describe", pb.DescribeRequest(key=key), pb.Entry)
        return None

    def delete(self, key: pb.Key) -> bool:
        with ignoring_miss():
            self.connection.call("Cache/Delete", pb.DeleteRequest(key=key), pb.DeleteResponse)
            return True
        return False

    def entries(self, kind: str, prefix: str) -> Iterator[pb.Entry]:
        request = pb.ListRequest(
            filter=pb.Filter(namespace=self._namespace, kind=kind, name_prefix=prefix),
            page_size=_MAX_BATCH,
        )
        while True:
            page = self.connection.call("Cache/List", request, pb.ListResponse)
            yield from page.entries
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def report(self, request: pb.ReportRequest, process: pb.Process) -> None:
        """Makes at least one call, and keeps the process's `saved_earlier` up to date."""
        parts = itertools.zip_longest(
            _batches(request.outcomes), _batches(request.spans), fillvalue=()
        )
        for outcomes, spans in list(parts) or [((), ())]:
            batch = pb.ReportRequest(
                outcomes=outcomes, namespace=self._namespace, process=process, spans=spans
            )
            self.connection.call("Cache/Report", batch, pb.ReportResponse)
            saved = [process.saved_earlier, *(each.saved for each in outcomes)]
            process.saved_earlier.FromNanoseconds(sum(each.ToNanoseconds() for each in saved))

    @contextlib.contextmanager
    def lease(
        self,
        lookup: pb.GetRequest,
        max_wait: float,
        on_wait: Callable[[str], None],
        unusable_checksum: int = 0,
        per_thread: bool = False,
    ) -> Iterator[int]:
        """Yields the state that ended the wait. `on_wait` gets the holder's name now and then.

        The daemon declines a wait that could deadlock if a process did one thing at a time. A
        thread that will not itself wait while it holds the lease may ask as a party of its own.
        """
        thread = f" thread {threading.get_native_id()}" if per_thread else ""
        request = pb.LeaseRequest(
            lookup=lookup,
            process=f"pid {os.getpid()}{thread} on {socket.gethostname()} [{_INTERPRETER}]",
            max_wait=duration(min(max_wait, _LONGEST_WAIT)),
            unusable_checksum=unusable_checksum,
        )
        deadline = time.monotonic() + max_wait + self.connection.timeout
        stream = self.connection.stream("Cache/Lease", request, pb.LeaseEvent, _LEASE_PAUSE)
        with contextlib.closing(stream) as events:
            for event in events:
                if event.state in (pb.LeaseEvent.GRANTED, pb.LeaseEvent.READY):
                    yield event.state
                    return
                if event.state != pb.LeaseEvent.WAITING or time.monotonic() > deadline:
                    break
                if event.detail:  # Otherwise the daemon is still asking the remote tier.
                    on_wait(event.detail)
            else:
                raise Error("INTERNAL", "the daemon ended a lease's stream without a decision")
        yield pb.LeaseEvent.DECLINED


def _joined(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Each message costs a trip through grpcio's threads, so small files travel together."""
    batch: list[bytes] = []
    size = 0
    for piece in pieces:
        if batch and size + len(piece) > PIECE_SIZE:
            yield b"".join(batch)
            batch, size = [], 0
        batch.append(piece)
        size += len(piece)
    if batch:
        yield b"".join(batch)


def _batches(messages: Iterable[_Message]) -> Iterator[list[_Message]]:
    batch: list[_Message] = []
    size = 0
    for message in messages:
        batch.append(message)
        size += message.ByteSize()
        if len(batch) == _MAX_BATCH or size > _MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def duration(seconds: float) -> Duration:
    if not 0 <= seconds < 1e9:
        raise ValueError(f"{seconds} is not a valid number of seconds")
    result = Duration()
    result.FromTimedelta(timedelta(seconds=seconds))
    return result


def split_files(replies: Iterator[pb.GetResponse]) -> tuple[pb.Entry, Iterator[tuple[int, bytes]]]:
    """Returns a download's entry, and its chunks with the index of the file that each is from."""
    first = next(replies, None)
    if first is None:
        raise Error("INTERNAL", "the daemon sent an empty reply")
    if not first.HasField("entry") or first.entry.size != sum(f.size for f in first.entry.files):
        raise Error("INTERNAL", "the daemon's reply does not describe its value")
    entry = pb.Entry()
    entry.CopyFrom(first.entry)

    def chunks(reply: pb.GetResponse | None) -> Iterator[tuple[int, bytes]]:
        files = ((index, file.size) for index, file in enumerate(entry.files) if file.size)
        index, due = 0, 0
        while reply is not None:
            for chunk in reply.chunks:
                data = chunk.data
                if due == 0:
                    index, due = next(files, (0, 0))
                if len(data) > due or chunk.codec != pb.Chunk.RAW:
                    raise Error("INTERNAL", "the daemon sent bytes that it had not announced")
                due -= len(data)
                yield index, data
            reply = next(replies, None)
        if due or next(files, None):
            raise Error("INTERNAL", "the daemon sent fewer bytes than it had announced")

    activity = f"fetching {entry.key.name}"
    return entry, _with_progress(chunks(first), activity, entry.size, lambda chunk: len(chunk[1]))


def _with_progress(
    parts: Iterable[_T], activity: str, size: int, size_of: Callable[[_T], int]
) -> Iterator[_T]:
    progress, done = Progress(), 0
    try:
        for part in parts:
            done += size_of(part)
            progress.show(f"{done >> 20} of {size >> 20} MiB, {activity}")
            yield part
    finally:
        progress.end()


def _assemble(replies: Iterator[pb.GetResponse]) -> Value:
    entry, chunks = split_files(replies)
    # Unlike a join, BytesIO never holds the value twice: getvalue() hands over its buffer.
    buffers = [io.BytesIO() for _ in entry.files]
    for index, data in chunks:
        buffers[index].write(data)
    files = zip(entry.files, buffers, strict=True)
    return Value(entry, {f.path: b.getvalue() for f, b in files if f.type != pb.File.DIRECTORY})
