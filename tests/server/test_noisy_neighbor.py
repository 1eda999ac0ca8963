"""One user asks too much. tests/bench/fairness.py times the same kinds."""

import concurrent.futures
import contextlib
import random
import resource
import time

import grpc
import pytest
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.calls import MiB, connect, get, names, peak_memory, put, redis_client
from support.daemon import wait_until
from support.noisy_neighbor import MEMORY_KINDS, noisy_neighbor

VALUE = random.Random(0).randbytes(4 * MiB)


def assert_served(daemon):
    """Through new connections, and with values that need buffers."""
    cache = daemon.stub("Cache")
    put(cache, "mine", VALUE)
    assert get(cache, "mine") == VALUE and "mine" in names(cache, namespace="root")
    with redis_client(daemon.redis_socket) as client:
        assert client.set("mine", VALUE) and client.mget("mine", "other") == [VALUE, None]


def settled_peak(daemon):
    while True:
        before = peak_memory(daemon)
        time.sleep(0.7)
        if (peak := peak_memory(daemon)) < before + MiB:
            return peak


@pytest.mark.root
@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_a_user_who_holds_buffers_stays_within_the_memory_and_others_are_served(start_daemon, kind):
    daemon = start_daemon("--memory-size", "16M")
    with noisy_neighbor(daemon, kind):
        settled_peak(daemon)
        assert_served(daemon)
        assert settled_peak(daemon) < (16 + 256) * MiB


@pytest.mark.root
def test_listings_take_turns_by_user(daemon):
    def noisy_calls():
        clients = admin.GetStats(admin_pb2.GetStatsRequest()).clients
        return next(client for client in clients if client.name == "nobody")

    admin, cache = daemon.stub("Admin"), daemon.stub("Cache")
    put(cache, "mine", b"x")
    with noisy_neighbor(daemon, "grpc_listings"):
        wait_until(lambda: noisy_calls().active > 40, "the listings to queue up")
        before = noisy_calls().requests
        for _ in range(5):
            assert names(cache, namespace="root") == ["mine"]
        # In one line with them, each of these would have waited for dozens of theirs.
        assert noisy_calls().requests - before < 64


def test_one_users_many_transfers_all_finish(start_daemon):
    daemon = start_daemon("--memory-size", "0")

    def by_grpc(name):
        put(cache := daemon.stub("Cache"), name, VALUE)
        return get(cache, name)

    def by_redis(name):
        with redis_client(daemon.redis_socket) as client:
            return client.set(name, VALUE) and client.get(name)

    with concurrent.futures.ThreadPoolExecutor(96) as threads:
        done = [threads.submit(work, str(n)) for n in range(48) for work in (by_grpc, by_redis)]
    assert all(each.result() == VALUE for each in done)
    assert not daemon.counters()["failed_puts"] and peak_memory(daemon) < 256 * MiB


def test_long_keys_evict_each_other_from_the_index_but_not_a_pin(start_daemon):
    daemon = start_daemon("--memory-size", "0")
    put(daemon.stub("Cache"), "pinned", b"x", pinned=True)
    with redis_client(daemon.redis_socket) as client:
        pipeline = client.pipeline(transaction=False)
        for number in range(6000):
            pipeline.set(f"{number:04000}", "")
        pipeline.execute()
        assert 3000 < client.dbsize() < 4200
        assert client.mget(f"{0:04000}", f"{5999:04000}") == [None, b""]
    assert get(daemon.stub("Cache"), "pinned") == b"x"


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


@pytest.mark.root
def test_idle_connections_leave_descriptors_for_the_store_and_for_others(start_daemon):
    daemon = start_daemon(preexec_fn=few_files)
    with noisy_neighbor(daemon, "idle_connections"):
        cache = daemon.stub("Cache")
        for number in range(10):  # Enough for the store to need new files.
            put(cache, str(number), random.Random(number).randbytes(4 * MiB))
        assert_served(daemon)
    assert "cannot be written" not in daemon.log


def test_the_store_recovers_from_having_no_descriptors_at_all(daemon):
    def can_put(number):
        with contextlib.suppress(grpc.RpcError):
            return put(cache, str(number), random.Random(number).randbytes(4 * MiB))

    cache = daemon.stub("Cache")
    put(cache, "before", b"x")
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with connect(daemon.redis_socket):
        stored = [number for number in range(12) if can_put(number)]
    assert len(stored) < 12
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: can_put(99), "writes to resume")
    cache = daemon.restart().stub("Cache")
    assert get(cache, pb.Key(name="before")) == b"x"
    assert all(get(cache, str(n)) == random.Random(n).randbytes(4 * MiB) for n in [*stored, 99])
