"""Several daemons on one bucket of a real S3 store."""

import concurrent.futures
import contextlib
import json
import random
import signal
import threading

import pytest
from kerncache import Key
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.bucket import LeasePollCounter, node_options
from support.calls import LONG, Lease, MiB, get, names, put, refused
from support.daemon import wait_until
from support.workers import copy_entries, through_kerncache

ENTRIES, LEASES = "caches/a/v1/team/entries/", "caches/a/v1/team/leases/"


@pytest.fixture
def bucket(store):
    return store.new_bucket()


@pytest.fixture
def start_node(start_daemon, tmp_path, store, bucket):
    def start(count_polls=False, **options):
        target = proxies.enter_context(LeasePollCounter(store)) if count_polls else store
        daemon = start_daemon(**node_options(tmp_path, target.endpoint, bucket, **options))
        daemon.cache, daemon.proxy = daemon.stub("Cache"), target
        return daemon

    with contextlib.ExitStack() as proxies:
        yield start


def await_lease_polls(nodes):
    """Returns once each node has read the lease anew and acted on it, as its next read shows."""
    wanted = {node.proxy: node.proxy.polls + 2 for node in nodes}
    wait_until(lambda: all(proxy.polls >= count for proxy, count in wanted.items()), "their polls")


def team(name, **parts):
    return pb.Key(namespace="team", name=name, **parts)


def await_uploads(node, count, timeout=60):
    wait_until(lambda: node.counters()["remote_uploads"] >= count, "the uploads", timeout)


def warnings(node):
    return node.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings


def test_only_listed_namespaces_travel_and_they_travel_compressed(start_node, store, bucket):
    first, second = start_node(), start_node()
    large = random.Random(0).randbytes(40 * MiB)
    values = {"empty": b"", "files": {"a/b": b"x", "c": b"kernel " * MiB}, "in parts": large}
    for key in "private", pb.Key(namespace="local", name="a"):
        put(first.cache, key, b"stays")
    for name, value in values.items():
        put(first.cache, team(name, rank=3), value, cost={"seconds": 7}, fields={"f": "v"})
    await_uploads(first, 3)

    assert {name: get(second.cache, team(name, rank=3)) for name in values} == values
    entry = second.cache.Describe(pb.DescribeRequest(key=team("files", rank=3)))
    assert (entry.cost.seconds, entry.fields, entry.writer) == (7, {"f": "v"}, "root")
    assert get(second.cache, team("files")) is get(second.cache, "private") is None
    assert (second.counters()["remote_hits"], second.counters()["remote_misses"]) == (3, 1)
    objects = set(store.objects(bucket, "caches/")) - {"caches/a/v1/secret-check"}
    assert len(objects) == 3 and all(name.startswith(ENTRIES) for name in objects)
    assert sum(len(store.read(bucket, name)) for name in objects) < 40.1 * MiB
    assert not warnings(first)


def test_nodes_that_miss_together_make_a_value_once(start_node, store, bucket):
    nodes = [start_node() for _ in range(3)]

    def worker(node, key):
        lease = Lease(node.cache, key, "worker")
        if lease.state == "WAITING":
            lease.advance()
        if lease.state == "GRANTED":
            put(node.cache, key, bytes(node.root))
        return get(node.cache, key)

    with concurrent.futures.ThreadPoolExecutor() as threads:
        for number in range(10):
            assert len(set(threads.map(worker, nodes, [team(str(number))] * 3))) == 1
    assert sum(node.counters()["puts"] for node in nodes) == 10
    wait_until(lambda: not store.objects(bucket, LEASES), "the leases to be deleted")


def test_a_lease_is_renewed_and_a_killed_nodes_is_taken_over(start_node, store, bucket):
    first, second, third = (start_node(lease_time="4s") for _ in range(3))
    holder = Lease(first.cache, team("a"), "p")
    waiters = [Lease(node.cache, team("a"), "p") for node in (second, third)]
    [name] = store.objects(bucket, LEASES)
    versions = set()
    # Renewals are at least a quarter of the lease time apart, so these outlast it by 2 s.
    wait_until(lambda: versions.add(store.read(bucket, name)) or len(versions) > 6, "six renewals")
    assert [lease.state for lease in (holder, *waiters)] == ["GRANTED", "WAITING", "WAITING"]
    assert not second.counters()["lease_grants"] and not third.counters()["lease_grants"]

    first.kill()
    [heir] = wait_until(
        lambda: [node for node in (second, third) if node.counters()["lease_grants"]], "an heir"
    )
    put(heir.cache, team("a"), b"x")
    assert sorted(lease.advance() for lease in waiters) == ["GRANTED", "READY"]


@pytest.mark.parametrize("restarting", ["the holder's", "a waiter's"])
def test_eight_nodes_make_a_value_once_while_one_dies_and_one_restarts(start_node, restarting):
    nodes, finish = [start_node(count_polls=True) for _ in range(8)], threading.Event()

    def worker(client, answered):
        transport = client._transport
        with transport.lease(
            transport.request(Key("graph")), 300, lambda _: answered.set()
        ) as state:
            answered.set()
            if granted := state != pb.LeaseEvent.READY:
                finish.wait(120)
                client.put(Key("graph"), b"made")
        return granted, client.get(Key("graph"))

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        try:
            workers = []
            for node in nodes:
                client, answered = node.client(namespace="team", timeout=5), threading.Event()
                workers.append(threads.submit(worker, client, answered))
                assert answered.wait(30)
            nodes[7].kill()
            wait_until(
                nodes[0 if restarting == "the holder's" else 1].restart().leases, "its return"
            )
            await_lease_polls(nodes[1:7])
        finally:
            finish.set()
    assert [each.result() for each in workers[:7]] == [(True, b"made")] + [(False, b"made")] * 6


def test_a_lease_that_is_released_without_a_value_passes_on(start_node):
    first, second = start_node(lease_time="10m"), start_node(lease_time="10m")
    entry = put(first.cache, team("a"), b"unusable")
    await_uploads(first, 1)
    holder = Lease(first.cache, team("a"), "p", unusable_checksum=entry.checksum)
    get(second.cache, team("a"))
    copy = second.cache.Describe(pb.DescribeRequest(key=team("a")))
    waiter = Lease(second.cache, team("a"), "p", unusable_checksum=copy.checksum)
    assert (holder.state, waiter.state) == ("GRANTED", "WAITING")
    holder.release()
    assert waiter.advance() == "GRANTED"


def test_a_tampered_object_is_never_served(start_node, store, bucket):
    writer, reader = start_node(), start_node()
    generator = random.Random(0)
    put(writer.cache, team("a"), value := {"a": b"x" * 9000, "b": generator.randbytes(2000)})
    await_uploads(writer, 1)
    [name] = store.objects(bucket, ENTRIES)
    put(writer.cache, team("other"), b"another's value")
    await_uploads(writer, 2)
    [other] = set(store.objects(bucket, ENTRIES)) - {name}
    sound = store.read(bucket, name)

    forgeries = [store.read(bucket, other), sound + b"x", sound[:-1], sound[:20], b"\xff" * 99]
    for position in [*generator.sample(range(250), 30), len(sound) - 1]:
        forgeries.append(sound[:position] + bytes([sound[position] ^ 1]) + sound[position + 1 :])
    for forgery in forgeries:
        store.write(bucket, name, forgery)
        assert get(reader.cache, team("a")) is None
    counters = reader.counters()
    assert counters["remote_rejected"] == counters["misses"] == len(forgeries)

    store.write(bucket, name, sound)
    assert get(start_node(cluster_secret="another-0123456789abcdef").cache, team("a")) is None
    assert get(reader.cache, team("a")) == value


@pytest.mark.parametrize("check", ["is there", "was never written"])
def test_a_node_with_the_wrong_secret_says_so_and_writes_nothing(start_node, store, bucket, check):
    put((first := start_node()).cache, team("a"), b"good")
    await_uploads(first, 1)
    first.stop()
    if check == "was never written":  # As in a bucket that is older than the check.
        store.delete(bucket, "caches/a/v1/secret-check")
    stray = start_node(cluster_secret="another-0123456789abcdef")
    assert Lease(stray.cache, team("b"), "p").state == "GRANTED"
    put(stray.cache, team("a"), b"stray")
    with refused("UNAVAILABLE", "secret"):
        stray.cache.Delete(pb.DeleteRequest(key=team("a"), remote=True))
    doctor = stray.cli("doctor", "--json", "--python", "true", check=False)
    [finding] = [c for c in json.loads(doctor.stdout)["checks"] if "cluster secret" in str(c)]
    assert doctor.returncode and finding["verdict"] == "failed"

    third = start_node()
    assert get(third.cache, team("a")) == b"good" and not store.objects(bucket, LEASES)
    put(third.cache, team("c"), b"x")
    await_uploads(third, 1)
    assert not warnings(third) and not stray.counters()["remote_uploads"]


def test_prefetch_rm_and_gc_reach_the_bucket(start_node, store, bucket):
    first, second = start_node(), start_node()
    for number in range(1005):  # More than one page of a listing.
        put(first.cache, team(str(number), config_hash="wanted"), b"x")
    put(first.cache, team("other", config_hash="other"), b"x")
    await_uploads(first, 1006, timeout=300)

    second.cli("prefetch", "--config-hash", "wanted")
    assert sorted(map(int, names(second.cache))) == list(range(1005))

    second.cli("rm", "0", "--namespace", "team", "--config-hash", "wanted", "--remote")
    assert get(second.cache, team("0", config_hash="wanted")) is None
    assert get(first.cache, team("0", config_hash="wanted")) == b"x"
    with refused("FAILED_PRECONDITION", "not kept in a bucket"):
        second.cache.Delete(pb.DeleteRequest(key=pb.Key(name="a"), remote=True))

    gc = ["gc", "--remote", "--namespace", "team", "--config-hash", "other", "--json"]
    for extra, entries in (["1h"], 0), (["0", "--dry-run"], 1), (["0"], 1), (["0"], 0):
        assert int(json.loads(second.cli(*gc, "--unused-for", *extra).stdout)["entries"]) == entries
    assert len(store.objects(bucket, ENTRIES)) == 1004


def test_all_namespaces_are_the_buckets_and_not_only_the_nodes(start_node, store, bucket):
    first, empty = start_node(), start_node()
    put(first.cache, "private", b"x")
    put(first.cache, team("a", config_hash="old"), b"x")
    put(first.cache, team("b"), b"x")
    await_uploads(first, 2)

    def removed(node, *command):
        result = node.cli(*command, "--remote", "--all-namespaces", "--json")
        return int(json.loads(result.stdout)["entries"])

    assert removed(empty, "gc", "--unused-for", "30d") == 0
    assert removed(empty, "gc", "--unused-for", "0", "--config-hash", "old") == 1
    assert len(store.objects(bucket, ENTRIES)) == 1
    assert removed(first, "rm", "--all") == 1 + 3  # The bucket's, and the node's.
    assert not store.objects(bucket, ENTRIES) and not names(first.cache)


def test_a_frozen_store_trips_the_breaker(start_node, store):
    node = start_node(timeout="1s")
    put(node.cache, team("here"), b"x")
    await_uploads(node, 1)
    store.send_signal(signal.SIGSTOP)
    try:
        assert get(node.cache, team("absent")) is None
        assert "out of use" in wait_until(lambda: warnings(node), "the breaker")[0]
        assert get(node.cache, team("here")) == b"x"
        assert Lease(node.cache, team("absent"), "p").state == "GRANTED"
    finally:
        store.send_signal(signal.SIGCONT)
    wait_until(lambda: not warnings(node), "the breaker to close")


@pytest.fixture
def start_worker(first_start, workers):
    def start(node, *args, **variables):
        # Probing the CPU is slow, and not what this is about.
        copy_entries(first_start.daemon.client(), node.client(), kind="cpp", prefix="probe/")
        home = node.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).home_namespace
        variables |= {"KERNCACHE_NAMESPACE": "team", "KERNCACHE_READ_NAMESPACES": home}
        return workers.start("worker.py", *args, env=through_kerncache(node) | variables)

    return start


@pytest.mark.skipif(not LONG, reason="a long test")
@pytest.mark.parametrize("restarting", [0, 1], ids=["the holder's", "a waiter's"])
def test_eight_real_workers_compile_once_while_a_node_dies_and_one_restarts(
    start_node, start_worker, tmp_path, restarting
):
    nodes, started = [start_node(count_polls=True, timeout="4s") for _ in range(8)], []
    (hold := tmp_path / "hold").touch()
    for node in nodes:
        started.append(start_worker(node, "--depth", "1", PROBE_HOLD=hold))
        wait_until(node.leases, "the worker to hold or await the lease", timeout=300)
    started.pop().kill()
    nodes[7].kill()
    wait_until(nodes[restarting].restart().leases, "the lease to return")
    await_lease_polls(nodes[1:7])
    hold.unlink()
    outcomes = [worker.finish() for worker in started]
    assert [each.work.get("graph_compile", 0) for each in outcomes] == [1] + [0] * 6
    assert [each.report.get("fxgraph_cache_hit", 0) for each in outcomes] == [0] + [1] * 6


def test_real_workers_compile_once_across_nodes(start_node, store, start_worker):
    def new_node():
        return start_node(timeout="4s")

    nodes = [new_node() for _ in range(3)]
    reports = [w.finish().report for w in [start_worker(node, "--depth", "1") for node in nodes]]
    assert sum(report.get("fxgraph_cache_miss", 0) for report in reports) == 1
    assert sum(node.counters("fx_graph")["puts"] for node in nodes) == 1
    wait_until(lambda: any(n.counters("aot_autograd")["remote_uploads"] for n in nodes), "uploads")

    warm = start_worker(new_node(), "--depth", "1").finish()
    assert warm.report["fxgraph_cache_hit"] == 1 and warm.work == {}

    # The store dies while a worker compiles, and its node restarts before the store is back.
    node = nodes[0].restart()
    before = node.counters("fx_graph")

    def counted(name):
        return node.counters("fx_graph")[name] - before[name]

    worker = start_worker(node, "--depth", "1", "--tokens", "32")
    wait_until(lambda: counted("lease_grants"), "the compile", timeout=300)
    store.kill()
    try:
        assert worker.finish().report["fxgraph_cache_miss"] == 1
        assert not counted("remote_uploads")
        node.kill()
        node.start()
    finally:
        store.start()
    wait_until(lambda: counted("remote_uploads"), "the queued upload", 120)
    newcomer = new_node()
    newcomer.cli("prefetch", "--kind", "fx_graph")
    assert len(names(newcomer.cache, kind="fx_graph")) == 2
