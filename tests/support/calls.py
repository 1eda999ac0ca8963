"""Raw gRPC and Redis calls to the daemon, without the client libraries."""

import contextlib
import os
import socket
import subprocess

import grpc
import pytest
import redis
from kerncache.v1 import cache_pb2 as pb

from support.daemon import wait_until

MiB = 1 << 20

# The tests that inject faults run for far longer with this set.
LONG = bool(os.environ.get("LONG_TESTS"))


def key_of(key):
    return pb.Key(name=key) if isinstance(key, str) else key


def messages(key, value, **header):
    """A put of plain bytes, or of files by path."""
    files = value if isinstance(value, dict) else {"": value}
    listed = [pb.File(path=path, size=len(data)) for path, data in files.items()]
    yield pb.PutRequest(header=pb.PutHeader(key=key_of(key), files=listed, **header))
    data = b"".join(files.values())
    for start in range(0, len(data), MiB):
        yield pb.PutRequest(data=data[start : start + MiB])


def put(cache, key, value, **header):
    return cache.Put(messages(key, value, **header))


def get(cache, key, **request):
    """Returns what `put` was given, or None for a miss."""
    try:
        replies = list(cache.Get(pb.GetRequest(key=key_of(key), **request)))
    except grpc.RpcError as error:
        if error.code().name in ("NOT_FOUND", "DATA_LOSS"):
            return None
        raise
    data = b"".join(chunk.data for reply in replies for chunk in reply.chunks)
    files, start = {}, 0
    for file in replies[0].entry.files:
        files[file.path] = data[start : (start := start + file.size)]
    assert start == len(data)
    return files.get("", files)


def names(cache, **selection):
    request = pb.ListRequest(filter=pb.Filter(**selection), page_size=1000)
    found = []
    while True:
        page = cache.List(request)
        found += [entry.key.name for entry in page.entries]
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


class Lease:
    """One Lease call."""

    def __init__(self, cache, key, process, **request):
        lookup = pb.GetRequest(key=key_of(key))
        self._call = cache.Lease(pb.LeaseRequest(lookup=lookup, process=process, **request))
        self.state = self.detail = None
        self.advance()

    def advance(self):
        """Returns the next state that differs, or "ENDED"."""
        for event in self._call:
            state = pb.LeaseEvent.State.Name(event.state)
            is_undecided = state == "WAITING" and not event.detail  # A slow tier causes these.
            if state != self.state and not is_undecided:
                self.state, self.detail = state, event.detail
                return state
        return "ENDED"

    def release(self):
        self._call.cancel()


@contextlib.contextmanager
def refused(code, cause=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert caught.value.code().name == code, caught.value.details()
    assert cause in caught.value.details()


def connect(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(str(path))
    return connection


def redis_client(path, **options):
    """Connects at once, and keeps that one connection."""
    options = {"socket_timeout": 60, "retry": None} | options
    return redis.Redis(unix_socket_path=str(path), single_connection_client=True, **options)


@contextlib.contextmanager
def redis_server(directory):
    """Runs a real Redis, and yields its socket."""
    path = directory / "redis.sock"
    command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(path.exists, "Redis to serve")
            yield path
        finally:
            server.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def write_secret(path, secret):
    path.write_text(secret + "\n")
    path.chmod(0o600)
    return path


def peak_memory(daemon):
    with open(f"/proc/{daemon.process.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))


def size_on_disk(directory):
    total = 0
    for path in directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total
