"""Leases, across real connections and processes."""

import concurrent.futures
import signal
import subprocess
import sys

import pytest
from kerncache.v1 import admin_pb2
from support.calls import LONG, Lease, get, put, refused
from support.daemon import wait_until

HOLDER = """
import sys, kerncache
with kerncache.Client().lease(kerncache.Key("a")) as granted:
    print(granted, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cache(daemon):
    return daemon.stub("Cache")


def leases(daemon):
    return daemon.stub("Admin").ListLeases(admin_pb2.ListLeasesRequest()).leases


def test_sixteen_missers_make_one_value(daemon):
    def worker(number):
        cache = daemon.stub("Cache")
        lease = Lease(cache, "a", f"worker {number}")
        if lease.state == "GRANTED":
            wait_until(lambda: len(leases(daemon)[0].waiters) == 15, "the others to wait")
            put(cache, "a", b"by %d" % number)
        assert lease.advance() in ("READY", "ENDED")
        return get(cache, "a")

    with concurrent.futures.ThreadPoolExecutor(16) as threads:
        assert len(set(threads.map(worker, range(16)))) == 1
    counters = daemon.counters()
    assert (counters["puts"], counters["lease_grants"], counters["compiles_avoided"]) == (1, 1, 15)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP][: 2 if LONG else 1])
def test_exactly_one_waiter_inherits_from_a_lost_holder(daemon, cache, fate):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], env=daemon.environment(), **pipes
    ) as holder:
        assert holder.stdout.readline() == b"True\n"
        first, second = Lease(cache, "a", "first"), Lease(cache, "a", "second")
        assert str(holder.pid) in first.detail
        holder.send_signal(fate)
        try:
            assert first.advance() == "GRANTED"
        finally:
            holder.kill()
    [lease] = leases(daemon)
    assert (lease.holder.process, [w.process for w in lease.waiters]) == ("first", ["second"])
    put(cache, "a", b"x")
    assert (first.advance(), second.advance()) == ("ENDED", "READY")


def test_no_wait_is_allowed_that_could_not_end(cache):
    held = [Lease(cache, "a", "p"), Lease(cache, "b", "q")]
    assert Lease(cache, "a", "p").state == "DECLINED"
    held.append(Lease(cache, "b", "p"))
    assert [lease.state for lease in held] == ["GRANTED", "GRANTED", "WAITING"]
    assert Lease(cache, "a", "q").state == "DECLINED"


def test_a_wait_runs_out(cache):
    holder = Lease(cache, "a", "p")
    waiter = Lease(cache, "a", "q", max_wait={"nanos": 1})
    assert (holder.state, waiter.advance()) == ("GRANTED", "DECLINED")


def test_a_value_that_does_not_fit_can_be_leased_again(cache):
    entry = put(cache, "a", b"x")
    assert Lease(cache, "a", "p").state == "READY"
    assert Lease(cache, "a", "p", unusable_checksum=entry.checksum).state == "GRANTED"


def test_waiters_hold_no_threads_and_are_limited(start_daemon):
    daemon = start_daemon(config="limits.leases = 300")
    cache = daemon.stub("Cache")
    parties = [Lease(cache, "a", str(number)) for number in range(300)]
    with open(f"/proc/{daemon.process.pid}/status") as status:
        assert next(int(line.split()[1]) for line in status if line.startswith("Threads")) < 150
    with refused("RESOURCE_EXHAUSTED", "limits.leases"):
        Lease(cache, "b", "one more")
    for party in parties:
        party.release()
    wait_until(lambda: not leases(daemon), "the leases to end")


def test_a_holder_that_never_finishes_loses_its_lease(start_daemon):
    cache = start_daemon(config='max_lease_hold = "1s"').stub("Cache")
    holder, waiter = Lease(cache, "a", "p"), Lease(cache, "a", "q")
    assert (holder.advance(), waiter.advance()) == ("ENDED", "GRANTED")


def test_stopping_releases_the_waiters_that_would_not_come_back(daemon, cache):
    holder, waiter = Lease(cache, "a", "p"), Lease(cache, "a", "q")
    daemon.process.terminate()
    assert (waiter.advance(), waiter.detail) == ("DECLINED", "the daemon is stopping")
    assert holder.advance() == "ENDED"
    assert daemon.process.wait(30) == 0
