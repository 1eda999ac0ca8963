"""Ways in which one user can ask too much of a daemon. Each runs as `nobody`."""

import contextlib
import multiprocessing
import os
import random
import select
import threading
import time

import grpc
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb

from support.calls import MiB, connect, messages, put
from support.daemon import make_stub

NOBODY = 65534
REFUSALS = (OSError, grpc.RpcError)


def command(*words):
    words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(w), w) for w in words)


def noise(seed, size):
    return random.Random(seed).randbytes(size)


class NoisyNeighbor:
    """Each public method starts one kind of load, which lasts for as long as this object."""

    def __init__(self, runtime_dir):
        self._runtime_dir = runtime_dir
        self._held = []

    def unread_redis_gets(self):
        self._store({"k": noise(0, 1000)})
        self._send(48, command("GET", "k") * 40_000)

    def unread_redis_values(self):
        self._store({n: noise(n, MiB) for n in range(100)})
        self._send(500, b"".join(command("GET", n) for n in range(100)), rotate=True)

    def unread_mgets(self):
        self._store({"k": noise(0, 10_000)})
        self._send(48, command("MGET", *["k"] * 32_000) * 2)

    def unfinished_sets(self):
        self._send(400, command("SET", "k", noise(0, 2 * MiB))[: MiB - 100])

    def unfinished_commands(self):
        self._send(400, command("ECHO", bytes(MiB - 100))[:-10])

    def unread_grpc_gets(self):
        put(cache := self._stub("Cache"), "k", noise(0, 16 * MiB))
        self._held += [cache.Get(pb.GetRequest(key={"name": "k"})) for _ in range(400)]

    def unread_batches(self):
        put(self._stub("Cache"), "k", noise(0, MiB - 1000))
        self._leave_unread("BatchGet", pb.BatchGetRequest(requests=[{"key": {"name": "k"}}] * 3))

    def unread_listings(self):
        self._store({f"{n:04000}": b"" for n in range(500)})
        self._leave_unread("List", pb.ListRequest(page_size=1000))

    def unfinished_puts(self):
        def stalling(name):
            yield pb.PutRequest(header={"key": {"name": name}, "files": [{"size": 4 * MiB}]})
            yield part
            threading.Event().wait()

        part, cache = pb.PutRequest(data=noise(0, MiB - 1)), self._stub("Cache")
        self._held += [cache.Put.future(stalling(str(n))) for n in range(400)]

    def idle_connections(self):
        with contextlib.suppress(OSError):
            for _ in range(400):
                self._held += [connect(self._runtime_dir / f"{s}.sock") for s in ("grpc", "redis")]

    def redis_reads(self):
        self._store({n: noise(n, MiB) for n in range(200)})
        self._repeat_commands(32, b"".join(command("GET", n) for n in range(200)))

    def redis_pipelines(self):
        self._store({"k": b"x"})
        self._repeat_commands(256, command("GET", "k") * 20_000)

    def redis_scans(self):
        self._store(dict.fromkeys(range(50_000), b"x"))
        self._repeat_commands(32, command("DBSIZE"))

    def grpc_reads(self):
        self._store({n: noise(n, 8 * MiB) for n in range(24)})
        keys = [pb.Key(config_hash="redis", name=str(n)) for n in range(24)]
        cache = self._stub("Cache")
        self._repeat(32, lambda: list(cache.Get(pb.GetRequest(key=random.choice(keys)))))

    def grpc_writes(self):
        cache, value = self._stub("Cache"), noise(0, 2 * MiB).hex().encode()
        self._repeat(32, lambda: cache.Put(messages("k", value[random.randrange(MiB) :])))

    def grpc_listings(self):
        self._store(dict.fromkeys(range(50_000), b"x"))
        admin = self._stub("Admin")
        self._repeat(64, lambda: admin.Summarize(admin_pb2.SummarizeRequest()))

    def _channel(self):
        with connect(self._runtime_dir / "login.sock") as login:
            token = login.makefile().readline().strip()
        # A measured window would grow until the client took every reply unasked.
        options = [("grpc.default_authority", "localhost"), ("grpc.http2.bdp_probe", 0)]
        return grpc.insecure_channel(f"unix:{self._runtime_dir}/grpc.sock", options), token

    def _stub(self, service):
        channel, token = self._channel()
        self._held.append(channel)
        return make_stub(channel, service, token)

    def _leave_unread(self, method, request):
        """Calls a unary method as if it streamed, since a stream is read only when asked."""
        channel, token = self._channel()
        call = channel.unary_stream(f"/kerncache.v1.Cache/{method}")
        metadata = [("authorization", f"Bearer {token}")]
        self._held += [call(request.SerializeToString(), metadata=metadata) for _ in range(400)]

    def _store(self, values):
        with connect(self._runtime_dir / "redis.sock") as redis, redis.makefile("rb") as replies:
            redis.sendall(b"".join(command("SET", *pair) for pair in values.items()))
            assert replies.read(5 * len(values)) == b"+OK\r\n" * len(values)

    def _send(self, connections, data, rotate=False):
        """Sends as much as the daemon takes, and reads nothing."""
        unsent, poll = {}, select.poll()
        for number in range(connections):
            self._held.append(redis := connect(self._runtime_dir / "redis.sock"))
            start = data.index(b"*", number * 23 % (len(data) - 30)) if rotate else 0
            unsent[redis.fileno()] = redis, memoryview(data)[start:]
            poll.register(redis, select.POLLOUT)
        while unsent and (writable := poll.poll(500)):
            for number, _ in writable:
                redis, rest = unsent.pop(number)
                with contextlib.suppress(OSError):
                    if rest := rest[redis.send(rest) :]:
                        unsent[number] = redis, rest
                        continue
                poll.unregister(number)

    def _repeat(self, threads, work):
        def loop():
            while True:
                try:
                    work()
                except REFUSALS:
                    time.sleep(0.1)

        for _ in range(threads):
            threading.Thread(target=loop, daemon=True).start()

    def _repeat_commands(self, connections, data):
        """Keeps each connection busy with `data`, from one thread, and throws the replies away."""
        sockets = [connect(self._runtime_dir / "redis.sock") for _ in range(connections)]
        unsent, scrap = dict.fromkeys(sockets, memoryview(data)), bytearray(MiB)

        def step():
            readable, writable, _ = select.select(sockets, sockets, [])
            for redis in readable:
                redis.recv_into(scrap)
            for redis in writable:
                unsent[redis] = unsent[redis][redis.send(unsent[redis]) :] or memoryview(data)

        self._repeat(1, step)


def _run(runtime_dir, kind, pipe):
    import grpc._channel  # noqa: F401  `nobody` may be unable to read the package.

    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    getattr(neighbor := NoisyNeighbor(runtime_dir), kind)()
    pipe.send("started")
    pipe.recv()
    return neighbor


@contextlib.contextmanager
def noisy_neighbor(daemon, kind):
    """Needs root. `kind` names a method of `NoisyNeighbor`."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_run, args=(daemon.runtime_dir, kind, theirs))
    process.start()
    theirs.close()
    try:
        assert ours.poll(300) and ours.recv() == "started"
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


KINDS = [name for name in vars(NoisyNeighbor) if not name.startswith("_")]
MEMORY_KINDS = [kind for kind in KINDS if kind.startswith(("unread", "unfinished", "idle"))]
