"""Values over gRPC."""

import concurrent.futures
import itertools
import queue
import random
import threading

import kerncache
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.calls import MiB, get, messages, names, peak_memory, put, refused
from support.daemon import wait_until


@pytest.fixture
def cache(daemon):
    return daemon.stub("Cache")


def used(daemon):
    stats = daemon.stub("Admin").GetStats(admin_pb2.GetStatsRequest())
    return sum(usage.used for usage in stats.usage)


@pytest.mark.parametrize("size", [0, 1, 1025, 4 * MiB - 1, 4 * MiB, 4 * MiB + 1, 256 * MiB])
def test_a_value_outlives_a_restart(daemon, cache, size):
    block = random.Random(size).randbytes(min(size, 3 * MiB + 7))
    value = (block * 86)[:size]
    put(cache, "a", value)
    daemon.restart()
    assert get(daemon.stub("Cache"), "a") == value


def test_4_gib_move_in_bounded_memory(start_daemon):
    daemon = start_daemon("--memory-size", "32M")
    cache = daemon.stub("Cache")
    header = pb.PutHeader(key=pb.Key(name="a"), files=[pb.File(size=4096 * MiB)])
    pieces = (pb.PutRequest(data=bytes([number % 251]) * MiB) for number in range(4096))
    cache.Put(itertools.chain([pb.PutRequest(header=header)], pieces), timeout=400)
    replies = cache.Get(pb.GetRequest(key=header.key), timeout=400)
    chunks = (chunk.data for reply in replies for chunk in reply.chunks)
    assert [(chunk[0], len(chunk)) for chunk in chunks] == [(n % 251, MiB) for n in range(4096)]
    assert peak_memory(daemon) < 256 * MiB


def test_ranks_share_bytes_and_compressible_ones_shrink(daemon, cache):
    value = random.Random(0).randbytes(4 * MiB)
    for rank in range(8):
        put(cache, pb.Key(name="a", rank=rank), value)
    assert 4 * MiB < used(daemon) < 4.1 * MiB
    assert put(cache, "text", b"kernel " * MiB).stored_size < MiB / 10
    [reply] = cache.Get(pb.GetRequest(key=pb.Key(name="text"), accept_zstd=True))
    assert [chunk.codec for chunk in reply.chunks] == [pb.Chunk.ZSTD] * 7


def test_lookups_are_exact_unless_asked_otherwise(cache):
    put(cache, "a", b"shared")
    put(cache, pb.Key(name="a", rank=0), b"rank 0")
    assert get(cache, pb.Key(name="a", rank=0), or_shared=True) == b"rank 0"
    assert get(cache, pb.Key(name="a", rank=1), or_shared=True) == b"shared"
    for other in {"rank": 1}, {"kind": "triton"}, {"config_hash": "c"}:
        assert get(cache, pb.Key(name="a", **other)) is None


def test_racing_writers_never_mix_their_files(daemon, cache):
    values = [{f"{n}/{part}": bytes([n]) * (1 + 90_000 * n) for part in "ab"} for n in range(8)]
    put(cache, "a", values[0])

    def race(value):
        own = daemon.stub("Cache")
        for _ in range(15):
            put(own, "a", value)
            assert get(own, "a") in values

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(race, values))


def test_variants_are_kept_newest_first(cache):
    for name in "abcad":
        put(cache, "graph", {name: name.encode() * 5000}, max_variants=3)
    assert list(get(cache, "graph").items()) == [(n, n.encode() * 5000) for n in "dac"]


def test_a_batch_answers_each_item(cache):
    put(cache, "small", b"x")
    put(cache, "large", bytes(5 * MiB))
    asked = [pb.GetRequest(key=pb.Key(name=name)) for name in ("small", "absent", "", "large")]
    small, absent, bad, large = cache.BatchGet(pb.BatchGetRequest(requests=asked)).results
    assert small.value.chunks[0].data == b"x"
    assert (absent.code, bad.code, bad.message) == (5, 3, "the key has no name")
    assert large.code == 0 and not large.HasField("value")
    assert cache.Describe(pb.DescribeRequest(key=asked[3].key)).hits == 0
    with refused("INVALID_ARGUMENT", "the limit is 1000"):
        cache.BatchGet(pb.BatchGetRequest(requests=asked * 251))


def test_pages_cover_every_match_once(cache):
    for number in range(30):
        put(cache, pb.Key(name=f"{number:02}", rank=number % 2), b"")
    request = pb.ListRequest(filter=pb.Filter(rank=1), page_size=4)
    pages = []
    while not pages or request.page_token:
        page = cache.List(request)
        pages.append([int(entry.key.name) for entry in page.entries])
        request.page_token = page.next_page_token
    assert pages == [[1, 3, 5, 7], [9, 11, 13, 15], [17, 19, 21, 23], [25, 27, 29]]
    with refused("INVALID_ARGUMENT", "page token"):
        cache.List(pb.ListRequest(page_token="nonsense"))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ({"key": pb.Key()}, "no name"),
        ({"key": pb.Key(name="n" * 4097)}, "the limit is 4096"),
        ({"key": pb.Key(name="a\0b")}, "NUL"),
        ({"key": pb.Key(name="a", kind="Fx Graph")}, "a-z"),
        ({"key": pb.Key(name="a", config_hash="c" * 257)}, "config hash"),
        ({"files": [pb.File(size=2**32 + 1)]}, "4 GiB"),
        ({"files": [pb.File(path="a", size=1), pb.File(path="b", size=2**64 - 1)]}, "4 GiB"),
        ({"files": [pb.File(path="../a")]}, "relative path"),
        ({"files": [pb.File(path="a"), pb.File(path="a")]}, "twice"),
        ({"files": [pb.File(path=str(n)) for n in range(16385)]}, "16384"),
        ({"files": [pb.File(size=10)]}, "ended after 0 of 10 bytes"),
        ({"lifetime": {"seconds": 2**40}}, "lifetime"),
        ({"cost": {"seconds": -1}}, "cost"),
        ({"fields": {"f": "x" * 70_000}}, "fields"),
    ],
)
def test_a_bad_put_names_its_cause_and_loses_nothing(cache, header, cause):
    put(cache, "a", b"old")
    header = pb.PutHeader(**{"key": pb.Key(name="a")} | header)
    with refused("INVALID_ARGUMENT", cause):
        cache.Put(iter([pb.PutRequest(header=header)]))
    assert get(cache, "a") == b"old"


def test_a_put_must_send_what_it_declared(cache):
    header, data = messages("a", b"new")
    for sent, cause in ([header, data, data], "more than"), ([data], "header"), ([], "header"):
        with refused("INVALID_ARGUMENT", cause):
            cache.Put(iter(sent))
    assert names(cache) == []


@pytest.mark.parametrize("pieces_sent", [2, 3])
def test_an_aborted_upload_is_never_visible_and_frees_its_space(daemon, cache, pieces_sent):
    put(cache, "a", b"old")
    before = used(daemon)
    feed = queue.Queue()
    call = cache.Put.future(iter(feed.get, None))
    for message in list(messages("a", random.Random(0).randbytes(3 * MiB)))[: 1 + pieces_sent]:
        feed.put(message)
    wait_until(lambda: used(daemon) > pieces_sent * MiB, "the pieces to arrive")
    assert get(cache, "a") == b"old"
    call.cancel()
    wait_until(lambda: used(daemon) == before, "the space to return")
    feed.put(None)
    assert get(cache, "a") == b"old"


def test_a_value_beyond_the_budget_is_refused_before_it_evicts(start_daemon):
    cache = start_daemon("--max-size", "2M").stub("Cache")
    put(cache, "a", b"old")
    with refused("RESOURCE_EXHAUSTED", "max size is 2.0 MiB"):
        put(cache, "b", bytes(3 * MiB))
    assert names(cache) == ["a"]


def test_a_reader_keeps_its_value_while_others_replace_it(daemon, cache):
    value = random.Random(0).randbytes(40 * MiB)
    put(cache, "a", value)
    replies = daemon.stub("Cache").Get(pb.GetRequest(key=pb.Key(name="a")))
    first = next(replies)
    put(cache, "a", b"new")
    assert b"".join(c.data for r in (first, *replies) for c in r.chunks) == value
    wait_until(lambda: used(daemon) < 1000, "the old value to go")


def test_a_peek_is_not_a_use(daemon, cache):
    put(cache, "a", b"x")
    assert (get(cache, "a", peek=True), get(cache, "b", peek=True)) == (b"x", None)
    assert cache.Describe(pb.DescribeRequest(key=pb.Key(name="a"))).hits == 0
    assert daemon.counters().keys() == {"puts", "written_bytes"}


def report(cache, *outcomes, **request):
    cache.Report(pb.ReportRequest(outcomes=outcomes, **request))


def test_a_reader_that_reports_decides_what_was_saved(daemon, cache):
    key = put(cache, "a", b"x", cost={"seconds": 60}).key
    get(cache, "a", reports_saving=True)
    cache.BatchGet(pb.BatchGetRequest(requests=[pb.GetRequest(key=key, reports_saving=True)]))
    assert (daemon.counters()["hits"], daemon.counters()["saved_milliseconds"]) == (2, 0)
    report(cache, {"key": key, "saved": {"seconds": 2}}, {"key": key, "rejection": "stale"})
    get(cache, "a")
    assert (daemon.counters()["rejected"], daemon.counters()["saved_milliseconds"]) == (1, 62_000)

    [miss] = daemon.stub("Admin").ExplainMisses(admin_pb2.ExplainMissesRequest()).misses
    assert (miss.key, miss.reason) == (key, "stale")
    assert miss.cause == admin_pb2.ExplainMissesResponse.REJECTED


def test_a_bypass_is_counted_and_explained(daemon, cache):
    report(cache, {"key": {"name": "graph 0/0"}, "bypass": "it calls \x1b[2Jprint"})
    assert daemon.counters() == {"bypassed": 1}
    assert "cannot be cached: it calls" in (why := daemon.cli("why").stdout)
    assert "\x1b" not in why
    assert "1 value that cannot be cached" in daemon.cli("stats").stdout


def test_why_shows_long_lists_from_where_they_differ(daemon, client):
    def fields(op):
        return {"ops": " ".join([*(f"op{n}" for n in range(99)), op, "last"]), "same": "same"}

    client.put(kerncache.Key("old"), b"", fields=fields("silu"))
    client.get(kerncache.Key("new"), fields=fields("gelu"))
    assert "wanted '... op98 gelu last', stored '... op98 silu last'" in daemon.cli("why").stdout


@pytest.mark.parametrize("namespace", ["", "mine"])
def test_an_outcome_is_counted_beside_its_hit(daemon, cache, namespace):
    key = put(cache, pb.Key(namespace="team", kind="triton", name="a", rank=2), b"x").key
    asked = pb.Key(namespace=namespace, kind="triton", name="a", rank=2)
    get(cache, asked, read_namespaces=["team"], reports_saving=True)
    report(cache, {"key": key, "rejection": ""}, namespace=namespace)

    admin = daemon.stub("Admin")
    rows = [row.counters for row in admin.GetStats(admin_pb2.GetStatsRequest()).activity]
    assert sorted((row["hits"], row["rejected"]) for row in rows) == [(0, 0), (1, 1)]
    assert admin.ExplainMisses(admin_pb2.ExplainMissesRequest()).misses[0].key == key


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ([{"key": {"name": "a"}, "rejection": "x"}] * 1000, "the limit is 1000"),
        ([{"key": {"name": "a"}, "rejection": "x" * 1025}], "the limit is 1024"),
        ([{"key": {"name": "a"}, "bypass": "x" * 1025}], "the limit is 1024"),
        ([{"key": {"name": "a"}, "saved": {"seconds": -1}}], "time saved"),
        ([{"rejection": "x"}], "no name"),
    ],
)
def test_a_bad_report_counts_for_nothing(daemon, cache, outcomes, cause):
    with refused("INVALID_ARGUMENT", cause):
        report(cache, {"key": {"name": "a"}, "saved": {"seconds": 1}}, *outcomes)
    assert not daemon.counters()


def test_uploads_past_the_limit_are_refused_at_once(start_daemon):
    daemon = start_daemon(config="limits.uploads = 1")
    cache, finish = daemon.stub("Cache"), threading.Event()

    def slowly():
        yield from messages("slow", random.Random(0).randbytes(MiB))
        finish.wait()

    call = cache.Put.future(slowly())
    wait_until(lambda: used(daemon), "the upload to begin")
    with refused("RESOURCE_EXHAUSTED", "limits.uploads"):
        put(cache, "a", b"x")
    finish.set()
    assert call.result().size == MiB
    put(cache, "a", b"x")


def test_calls_need_a_current_token(daemon):
    old_token = daemon.token()
    daemon.restart()
    for token in "", "guess", old_token:
        with refused("UNAUTHENTICATED", "login.sock"):
            names(daemon.stub("Cache", token))


def test_health_and_reflection(daemon):
    reply = health_pb2_grpc.HealthStub(daemon.channel()).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING
    described = ProtoReflectionDescriptorDatabase(daemon.channel())
    assert {"kerncache.v1.Cache", "kerncache.v1.Admin"} <= set(described.get_services())
    assert described.FindFileContainingSymbol("kerncache.v1.Cache").service[0].name == "Cache"
