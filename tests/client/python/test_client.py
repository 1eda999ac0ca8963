"""kerncache.Client against the real daemon."""

import concurrent.futures
import random
import threading
import time

import kerncache
import pytest
from kerncache import Key, _report
from kerncache._client import endpoint
from kerncache._client.transport import Transport
from kerncache.v1 import cache_pb2 as pb
from support.daemon import wait_until

MIB = 1 << 20


@pytest.mark.parametrize("size", [0, 1, MIB - 1, MIB, MIB + 1, 4 * MIB + 1, 20 * MIB])
def test_bytes_come_back_whole(client, size):
    value = random.Random(size).randbytes(size)
    client.put(Key("value"), value)
    assert client.get(Key("value")) == value
    assert client.get_many([Key("absent"), Key("value")]) == [None, value]


def test_agrees_with_a_dictionary(client):
    rng, model = random.Random(1), {}
    keys = [
        Key(name, kind=kind, config_hash=config, rank=rank)
        for name in ("a", "b/\N{SNOWMAN}")
        for kind in ("blob", "triton")
        for config in ("", "x")
        for rank in (None, 0, 1)
    ]
    for _ in range(400):
        key, step = rng.choice(keys), rng.random()
        if step < 0.4:
            names = rng.sample(["f", "d/f", "d/e/f", "g"], rng.randint(1, 4))
            model[key] = {name: rng.randbytes(rng.choice([0, 9, 70_000])) for name in names}
            client.put(key, model[key])
        elif step < 0.55:
            assert client.delete(key) == (model.pop(key, None) is not None)
        else:
            assert client.get_files(key) == model.get(key)
    assert set(client.list_keys()) == model.keys()


def test_batches_and_listings_span_pages(client):
    keys = [Key(f"{number:04}") for number in range(1100)]
    for key in keys:
        client.put(key, key.name.encode())
    assert client.get_many(keys) == [key.name.encode() for key in keys]
    assert list(client.list_keys()) == keys
    assert list(client.list_keys(prefix="109")) == keys[1090:]


def test_a_rank_gets_the_shared_value_only_on_request(client):
    client.put(Key("value"), b"shared")
    assert client.get(Key("value", rank=3)) is None
    assert client.get(Key("value", rank=3), or_shared=True) == b"shared"


def test_files_are_not_mistaken_for_bytes(client):
    client.put(Key("value"), {"file": b"x"})
    with pytest.raises(kerncache.Error, match="get_files"):
        client.get(Key("value"))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        (Key(""), b"", "name"),
        (Key("a", kind="Not A Kind"), b"", "kind"),
        (Key("a"), {"../escape": b""}, "escape"),
    ],
)
def test_bad_input_is_refused_with_its_cause(client, key, value, cause):
    with pytest.raises(kerncache.Error, match=cause) as refusal:
        client.put(key, value)
    assert refusal.value.code == "INVALID_ARGUMENT"


def test_bad_arguments_are_refused_before_any_call(monkeypatch):
    with pytest.raises(ValueError, match="rank"):
        Key("a", rank=-1)
    with pytest.raises(TypeError, match="bytes"):
        kerncache.Client().put(Key("a"), "text")
    with pytest.raises(ValueError, match="seconds"):
        kerncache.Client().put(Key("a"), b"", cost=float("nan"))
    monkeypatch.setenv("KERNCACHE_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="KERNCACHE_TIMEOUT"):
        kerncache.Client()


def test_outlives_a_restart(daemon, client):
    client.put(Key("value"), b"1")
    for call in (lambda: client.get(Key("value")), lambda: client.put(Key("value"), b"2")):
        daemon.restart()
        call()
    daemon.stop()
    with pytest.raises(kerncache.Error, match="cannot reach") as failure:
        client.get(Key("value"))
    assert failure.value.code == "UNAVAILABLE"
    daemon.start()
    assert client.get(Key("value")) == b"2"


@pytest.mark.parametrize("connected", [False, True])
def test_every_call_gives_up_on_a_frozen_daemon(daemon, connected):
    client = daemon.client(timeout=0.5)
    if connected:
        client.put(Key("value"), b"")
    daemon.freeze()
    for call in (
        lambda: client.get(Key("value")),
        lambda: client.get_many([Key("value")]),
        lambda: client.put(Key("value"), bytes(8 * MIB)),
        lambda: client.lease(Key("other")).__enter__(),
    ):
        with pytest.raises(kerncache.Error, match="did not answer") as failure:
            call()
        assert failure.value.code == "DEADLINE_EXCEEDED"
    daemon.thaw()
    assert daemon.client().get(Key("absent")) is None


def test_threads_share_a_client(client):
    start = threading.Barrier(8)

    def round_trip(number):
        start.wait()
        client.put(Key(str(number)), bytes([number]) * 2 * MIB)
        return client.get(Key(str(number))) == bytes([number]) * 2 * MIB

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(round_trip, range(8)))


def test_a_lease_ends_with_its_block(daemon, client):
    with pytest.raises(ZeroDivisionError), client.lease(Key("value")) as must_make:
        assert must_make
        assert len(daemon.leases()) == 1
        raise ZeroDivisionError
    wait_until(lambda: not daemon.leases(), "the release")
    client.put(Key("value"), b"")
    with client.lease(Key("value")) as must_make:
        assert not must_make


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(_report, "_warned", set())
    monkeypatch.setattr(_report.log, "warning", said.append)
    return said


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("KERNCACHE_TIMEOUT", "soon"),
        ("KERNCACHE_TIMEOUT", "0"),
        ("KERNCACHE_NAMESPACE", "\udcff"),
        ("KERNCACHE_READ_NAMESPACES", "a,\udcff"),
        ("KERNCACHE_ENDPOINT", "/a/path"),
        ("KERNCACHE_LABEL", "x" * 129),
    ],
)
def test_within_a_job_a_bad_setting_costs_one_warning(
    daemon, client, monkeypatch, warnings, variable, value
):
    client.put(Key("value"), b"x")
    (daemon.root / "kerncache").symlink_to(daemon.runtime_dir)
    monkeypatch.setattr(endpoint, "_SERVICE_DIR", str(daemon.root / "absent"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(daemon.root))
    monkeypatch.delenv("KERNCACHE_ENDPOINT")
    monkeypatch.setenv(variable, value)
    for _ in range(2):
        transport = Transport()
        assert transport.fetch(transport.request(Key("value"))).files == {"": b"x"}
        assert transport.connection.timeout == 10
        transport.connection.close()
    [warning] = warnings
    assert variable in warning


def test_a_slow_source_is_not_held_against_the_daemon(daemon):
    def pieces():
        yield b"a"
        time.sleep(1.5)
        yield b"b"

    transport = Transport(daemon.endpoint, timeout=1)
    transport.upload(pb.PutHeader(key={"name": "value"}, files=[{"size": 2}]), pieces)
    transport.connection.close()
    assert daemon.client().get(Key("value")) == b"ab"


def test_a_closed_client_does_not_take_its_lease_again(daemon, client):
    with client.lease(Key("a")):
        client.close()
        for thread in threading.enumerate():
            if thread.name == "kerncache-lease":
                thread.join(30)
                assert not thread.is_alive()
        assert not daemon.leases()
