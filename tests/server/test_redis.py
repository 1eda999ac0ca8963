"""The Redis protocol, through Redis's own clients and beside a real Redis."""

import concurrent.futures
import random
import subprocess
import sys
import time

import pytest
import redis
from kerncache.v1 import admin_pb2, cache_pb2
from support.calls import MiB, connect, redis_client, redis_server
from support.daemon import wait_until

GRAPH = "pt2:fx-graph-v1::abc:c1"


@pytest.fixture
def client(daemon):
    with redis_client(daemon.redis_socket) as connected:
        yield connected


def exchange(path, request):
    """Returns all that a server says before it hangs up."""
    with connect(path) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


def waiters(daemon):
    leases = daemon.stub("Admin").ListLeases(admin_pb2.ListLeasesRequest()).leases
    return sum(len(lease.waiters) for lease in leases)


@pytest.mark.parametrize("protocol", [2, 3])
def test_random_commands_get_the_same_answers_as_from_redis(daemon, tmp_path, protocol):
    generator = random.Random(protocol)
    keys = [b"", b"%", b"%41", b"A", b"a\0b", b"\xff\r\n", b"triton:k", b"pt2:dynamo-pgo::k"]
    commands = []
    for _ in range(600):
        key, other = generator.choices(keys, k=2)
        value = generator.randbytes(generator.choice([0, 1, 2000, 20_000, 70_000]))
        choices = [
            *[("SET", key, value), ("SET", key, value, "EX", 1000), ("GET", key), ("GET", key)],
            *[("MGET", key, other), ("DEL", key, other), ("EXISTS", key, other, key)],
            *[("DBSIZE",), ("SELECT", generator.randrange(2)), ("PING",), ("ECHO", key)],
        ]
        commands.append(generator.choice(choices))

    def answers(path):
        with redis_client(path, protocol=protocol) as client:
            pipeline = client.pipeline(transaction=False)
            for command in [*commands, ("SELECT", 0)]:
                pipeline.execute_command(*command)
            patterns = ["*", "a?b", "%*", "[A-Z]", "pt2:*"]
            return pipeline.execute(), [sorted(client.scan_iter(p, count=2)) for p in patterns]

    with redis_server(tmp_path) as real:
        assert answers(daemon.redis_socket) == answers(real)


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"*x\r\n",
        b"*1\r\n$-5\r\n",
        b"*1\r\n:1\r\n",
        b"*1\r\n$99999999999999999999\r\n",
        b'GET "a\r\n',
        b"GET\r\nQUIT\r\n",
        b"\r\n*0\r\nping\nQUIT\r\n",
        b'set a "b c"\r\nget a\r\nQUIT\r\n',
        b"SELECT 16\r\nSELECT x\r\nHELLO 4\r\nSCAN x\r\nSET a b EX 0\r\nQUIT\r\n",
    ],
)
def test_odd_frames_get_the_same_answers_as_from_redis(daemon, tmp_path, request_bytes):
    with redis_server(tmp_path) as real:
        assert exchange(daemon.redis_socket, request_bytes) == exchange(real, request_bytes)


def test_an_unknown_command_leaves_the_connection_usable(client):
    with pytest.raises(redis.ResponseError, match="unknown command 'LPUSH'"):
        client.lpush("a", "b")
    assert client.ping()


def test_a_frame_past_the_limit_is_refused_before_it_arrives(daemon):
    reply = exchange(daemon.redis_socket, b"*2\r\n$3\r\nGET\r\n$2000000\r\n")
    assert reply.startswith(b"-ERR Protocol error") and b"1 MiB" in reply


def test_a_client_set_up_as_for_redis_connects(daemon):
    options = {"password": "unneeded", "client_name": "worker", "db": 3, "protocol": 3}
    with redis_client(daemon.redis_socket, **options) as client:
        assert client.set("a", "b") and client.get("a") == b"b" and client.get("c") is None
        assert client.client_getname() in ("worker", b"worker")
        info = client.info()
    assert (info["db3"]["keys"], info["keyspace_hits"], info["keyspace_misses"]) == (1, 1, 1)


def test_large_values_and_pipelines_that_are_sent_before_any_is_read(client):
    large = random.Random(0).randbytes(60 * MiB)
    client.set("large", large)
    client.set("small", b"x" * 200)
    pipeline = client.pipeline(transaction=False).get("large")
    for _ in range(30_000):
        pipeline.get("small")
    assert pipeline.execute() == [large] + [b"x" * 200] * 30_000


def test_a_lifetime_ends(daemon, client):
    value = random.Random(0).randbytes(100_000)
    client.set("long", value, ex=3600)
    client.set("short", value, px=50)
    assert daemon.counters()["puts"] == 2
    wait_until(lambda: daemon.counters()["expirations"] == 1, "the short one to expire")
    assert client.mget("long", "short") == [value, None]
    [entry] = daemon.stub("Cache").List(cache_pb2.ListRequest()).entries
    assert (entry.expire_time.ToDatetime() - entry.create_time.ToDatetime()).seconds == 3600


def test_a_set_that_is_cut_off_stores_nothing(daemon, client):
    client.set("a", "old")
    with connect(daemon.redis_socket) as connection:
        connection.sendall(b"*3\r\n$3\r\nSET\r\n$1\r\na\r\n$3000000\r\n" + bytes(3_000_000))
    assert client.get("a") == b"old"


def test_redis_cli_and_redis_benchmark(daemon):
    def run(program, *args):
        command = [program, "-s", daemon.redis_socket, *args]
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
        assert result.stderr == ""
        return result.stdout

    report = run("redis-benchmark", "-t", "ping,set,get", "-n", "500", "-P", "4", "--csv")
    assert len(report.splitlines()) == 5
    assert run("redis-cli", "--scan") == "key:__rand_int__\n"
    assert run("redis-cli", "-3", "dbsize") == "1\n"


@pytest.mark.parametrize("holder_does", ["set", "close", "set too much"])
def test_graph_keys_are_leased(start_daemon, holder_does):
    daemon = start_daemon("--max-size", "1M")
    host = ["redis-cli", "-s", daemon.redis_socket, "get", GRAPH]
    with redis_client(daemon.redis_socket) as holder:
        assert holder.get(GRAPH) is None
        with subprocess.Popen(host, stdout=subprocess.PIPE) as waiter:
            wait_until(lambda: waiters(daemon) == 1, "the second process to wait")
            if holder_does == "close":
                holder.connection.disconnect()
            else:
                assert holder.set(GRAPH, b"code" if holder_does == "set" else bytes(2 * MiB))
            assert waiter.communicate(timeout=30)[0] == (
                b"code\n" if holder_does == "set" else b"\n"
            )


def test_a_resp3_waiter_outlasts_its_read_timeout(daemon, client):
    script = "import redis, sys; print(redis.from_url(sys.argv[1], retry=None).get(sys.argv[2]))"
    url = f"unix://{daemon.redis_socket}?protocol=3&socket_timeout=4"
    assert client.get(GRAPH) is None
    with subprocess.Popen(
        [sys.executable, "-c", script, url, GRAPH], stdout=subprocess.PIPE
    ) as waiter:
        wait_until(lambda: waiters(daemon) == 1, "the second process to wait")
        time.sleep(6)  # The wait itself is under test: it must be longer than the read timeout.
        client.set(GRAPH, "code")
        assert waiter.communicate(timeout=30)[0] == b"b'code'\n"


def test_a_process_does_not_wait_for_itself_nor_for_other_keys(daemon, client):
    def miss(key):
        with redis_client(daemon.redis_socket) as other:
            return other.get(key)

    keys = [GRAPH, "pt2:autograd-experimental::abc:c1"]
    assert [client.get(key) for key in reversed(keys)] == [None, None]
    with concurrent.futures.ThreadPoolExecutor() as threads:
        assert list(threads.map(miss, keys)) == [None, None]
    assert daemon.counters()["lease_grants"] == 1


def test_a_value_that_cannot_be_kept_is_acknowledged_and_removes_the_old_one(start_daemon):
    daemon = start_daemon("--max-size", "1M")
    with redis_client(daemon.redis_socket) as client:
        client.set("a\nb", "old")
        assert client.set("a\nb", bytes(2 * MiB)) and client.set("k" * 5000, "x")
        assert client.mget("a\nb", "k" * 5000) == [None, None]
    assert daemon.counters()["failed_puts"] == 2
    assert "could not keep" in daemon.log and "a%0Ab" in daemon.log
