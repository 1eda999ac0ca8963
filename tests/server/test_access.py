"""Who may do what, with real Unix users and real TLS."""

import contextlib
import pwd
import random
import signal
import subprocess
import types

import grpc
import pytest
import redis
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support import calls
from support.calls import Lease, MiB, connect, get, names, put, redis_client, refused
from support.daemon import acting_as, make_stub, wait_until

# Every Debian and Ubuntu system has these users, each with a group of its name.
ALICE, BOB = "daemon", "bin"
TOKEN, PASSWORD = "token-0123456789abcdef", "password-0123456789abcdef"
GRAPH = "pt2:fx-graph-v1::abc:c1"


def ids_of(name):
    return pwd.getpwnam(name).pw_uid, pwd.getpwnam(name).pw_gid


def log_in(daemon, name):
    client = redis_client(daemon.redis_socket)
    client.connection.disconnect()
    with acting_as(*ids_of(name)):
        client.connection.connect()
    channel, token = daemon.log_in_as(*ids_of(name))
    cache, admin = make_stub(channel, "Cache", token), make_stub(channel, "Admin", token)
    return types.SimpleNamespace(
        cache=cache, admin=admin, redis=client, channel=channel, token=token
    )


@pytest.mark.root
def test_a_login_token_works_only_for_the_user_who_got_it(daemon):
    alice, bob = log_in(daemon, ALICE), log_in(daemon, BOB)
    put(alice.cache, "a", b"alice's")
    for channel in bob.channel, daemon.channel():
        with_hers = make_stub(channel, "Cache", alice.token)
        with refused("UNAUTHENTICATED", "only for the user who got it"):
            get(with_hers, "a")
        with refused("UNAUTHENTICATED"):
            Lease(with_hers, "b", "p")
    assert get(make_stub(log_in(daemon, ALICE).channel, "Cache", alice.token), "a") == b"alice's"


def test_a_namespace_that_lets_anyone_into_every_job_is_warned_of(start_daemon):
    daemon = start_daemon(config='namespaces.open = {writers = ["*"], read_first = true}')
    [warning] = daemon.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings
    assert "run code in every job" in warning and warning in daemon.log


@pytest.mark.root
def test_a_user_can_do_nothing_to_anothers_entries(daemon):
    alice, bob = log_in(daemon, ALICE), log_in(daemon, BOB)
    put(alice.cache, "a", b"alice's")
    alice.redis.set("a", "alice's")
    held = Lease(alice.cache, "b", "p")
    assert alice.redis.get(GRAPH) is None

    hers, all_hers = pb.Key(namespace=ALICE, name="a"), pb.Filter(namespace=ALICE)
    his_saving = {"key": {"name": "a"}, "saved": {"seconds": 1}}
    for attempt in (
        lambda: get(bob.cache, hers),
        lambda: get(bob.cache, "a", read_namespaces=[ALICE]),
        lambda: put(bob.cache, hers, b"bob's"),
        lambda: names(bob.cache, namespace=ALICE),
        lambda: Lease(bob.cache, hers, "p"),
        lambda: bob.cache.Report(pb.ReportRequest(outcomes=[{"key": hers, "rejection": "x"}])),
        lambda: bob.cache.Report(pb.ReportRequest(outcomes=[his_saving], namespace=ALICE)),
        lambda: bob.cache.Describe(pb.DescribeRequest(key=hers)),
        lambda: bob.cache.Delete(pb.DeleteRequest(key=hers)),
        lambda: bob.admin.Pin(admin_pb2.PinRequest(key=hers, pinned=True)),
        lambda: bob.admin.Purge(admin_pb2.PurgeRequest(filter=all_hers)),
        lambda: bob.admin.Summarize(admin_pb2.SummarizeRequest(filter=all_hers)),
        lambda: list(bob.admin.Verify(admin_pb2.VerifyRequest(filter=all_hers))),
    ):
        with refused("PERMISSION_DENIED", f"namespace '{ALICE}'"):
            attempt()
    batch = bob.cache.BatchGet(pb.BatchGetRequest(requests=[pb.GetRequest(key=hers)]))
    assert batch.results[0].code == grpc.StatusCode.PERMISSION_DENIED.value[0]

    assert (get(bob.cache, "a"), names(bob.cache)) == (None, [])
    assert (bob.redis.get("a"), bob.redis.delete("a"), bob.redis.scan()) == (None, 0, (0, []))
    assert ALICE not in str(bob.admin.GetStats(admin_pb2.GetStatsRequest()))
    assert ALICE not in str(bob.admin.ExplainMisses(admin_pb2.ExplainMissesRequest()))
    assert not bob.admin.ListLeases(admin_pb2.ListLeasesRequest()).leases
    assert (held.state, Lease(bob.cache, "b", "q").state) == ("GRANTED", "GRANTED")
    assert bob.redis.get(GRAPH) is None and daemon.counters()["lease_waits"] == 0
    bob.redis.set("a", "bob's")
    assert get(alice.cache, "a") == alice.redis.get("a") == b"alice's"
    assert get(daemon.stub("Cache"), hers) == b"alice's"


@pytest.mark.root
def test_a_noisy_neighbor_neither_stalls_nor_evicts_another(start_daemon):
    daemon = start_daemon("--max-size", "32M", config="[limits]\nconnections = 20\ncalls = 4")
    alice, bob = log_in(daemon, ALICE), log_in(daemon, BOB)
    generator = random.Random(0)
    hers = generator.randbytes(8 * MiB)
    put(alice.cache, "a", hers)
    for number in range(12):
        put(bob.cache, str(number), generator.randbytes(8 * MiB))
    put(bob.cache, "large", bytes(16 * MiB))
    bob.redis.set("large", bytes(8 * MiB))

    unread = [bob.cache.Get(pb.GetRequest(key=pb.Key(name="large"))) for _ in range(4)]
    assert all(next(call).entry.size for call in unread)
    with refused("RESOURCE_EXHAUSTED", "limits.calls"):
        get(bob.cache, "large")
    with contextlib.ExitStack() as stack:
        with acting_as(*ids_of(BOB)):
            sockets = [stack.enter_context(connect(daemon.redis_socket)) for _ in range(18)]
        for connection in sockets:
            connection.sendall(b"GET large\r\n")
            assert connection.recv(1) == b"$"
        with acting_as(*ids_of(BOB)):
            assert b"limits.connections" in stack.enter_context(connect(daemon.redis_socket)).recv(
                200
            )
            assert stack.enter_context(connect(daemon.runtime_dir / "grpc.sock")).recv(200) == b""

        again = log_in(daemon, ALICE)
        assert get(again.cache, "a") == hers
        assert again.redis.set("a", "b") and again.redis.get("a") == b"b"


@pytest.mark.root
def test_a_shared_namespace_is_read_first_and_written_only_by_its_writers(start_daemon, tmp_path):
    rules = f"""
        tokens.ci = "{calls.write_secret(tmp_path / "token", TOKEN)}"
        quotas.built = "1M"
        [namespaces.built]
        readers = ["group:{ALICE}"]
        writers = ["token:ci"]
        read_first = true
    """
    daemon = start_daemon(config=rules)
    alice, bob, ci = log_in(daemon, ALICE), log_in(daemon, BOB), daemon.stub("Cache", TOKEN)
    shared = pb.Key(namespace="built", name="a")
    assert put(ci, shared, b"ci's").writer == "token:ci"
    for user in alice, bob:
        put(user.cache, "a", b"own")
        with refused("PERMISSION_DENIED"):
            put(user.cache, shared, b"own")
        with refused("PERMISSION_DENIED"):
            Lease(user.cache, shared, "p")
    assert (get(alice.cache, "a"), get(bob.cache, "a")) == (b"ci's", b"own")
    with refused("RESOURCE_EXHAUSTED", "its quota is 1.0 MiB"):
        put(ci, shared, bytes(2 * MiB))

    daemon.config_file.write_text(rules.replace(f"group:{ALICE}", BOB))
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: get(bob.cache, "a") == b"ci's", "the new rules")
    assert get(alice.cache, "a") == b"own"
    assert TOKEN not in daemon.log


def test_not_even_an_admin_writes_the_daemons_gemms(daemon):
    tuned = pb.Key(namespace="@tuned", name="a")
    assert get(daemon.stub("Cache"), tuned) is None
    with refused("PERMISSION_DENIED"):
        put(daemon.stub("Cache"), tuned, b"x")


def make_certificate(directory, name, *extra):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *extra]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


@pytest.fixture
def tls(start_daemon, tmp_path):
    """A daemon on two TCP ports, and functions that connect to each."""
    for name in "ca", "stranger":
        make_certificate(tmp_path, name)
    for name in "server", "node7":
        make_certificate(tmp_path, name, "-CA", "ca.pem", "-CAkey", "ca.key")
    config = f"""
        tls = {{cert_file = "{tmp_path}/server.pem", key_file = "{tmp_path}/server.key"}}
        tokens.ci = "{calls.write_secret(tmp_path / "token", TOKEN)}"
        namespaces.team.redis_password_file = "{calls.write_secret(tmp_path / "pw", PASSWORD)}"
    """.replace('.key"}', f'.key", client_ca_file = "{tmp_path}/ca.pem"}}')
    grpc_address, redis_address = calls.free_address(), calls.free_address()
    daemon = start_daemon("--listen", grpc_address, "--redis-listen", redis_address, config=config)

    def by_grpc(token="", holder=None):
        files = ["ca.pem", *([f"{holder}.key", f"{holder}.pem"] if holder else [])]
        credentials = grpc.ssl_channel_credentials(*((tmp_path / f).read_bytes() for f in files))
        return make_stub(grpc.secure_channel(grpc_address, credentials), "Cache", token)

    def by_redis(password=None, holder=None):
        own = holder and {f"ssl_{t}file": f"{tmp_path / holder}.{e}" for t, e in ENDINGS.items()}
        url = f"rediss://{redis_address}?ssl_ca_certs={tmp_path}/ca.pem"
        return redis.Redis.from_url(url, password=password, retry=None, **(own or {}))

    return types.SimpleNamespace(daemon=daemon, grpc=by_grpc, redis=by_redis)


ENDINGS = {"cert": "pem", "key": "key"}


def test_grpc_over_tcp_needs_a_token_or_a_certificate(tls):
    assert put(tls.grpc(TOKEN), "a", b"x").key.namespace == "token:ci"
    assert put(tls.grpc(holder="node7"), "a", b"x").key.namespace == "cert:node7"
    for token in "", TOKEN + "x", PASSWORD, tls.daemon.token():
        with refused("UNAUTHENTICATED"):
            names(tls.grpc(token))
    with pytest.raises(grpc.RpcError):
        names(tls.grpc(holder="stranger"))


def test_redis_over_tcp_needs_a_password_or_a_certificate(tls):
    value = random.Random(0).randbytes(3 * MiB)
    assert tls.redis(PASSWORD).set("a", value) and tls.redis(PASSWORD).get("a") == value
    assert tls.redis(holder="node7").set("b", "x")
    cache = tls.daemon.stub("Cache")
    assert (names(cache, namespace="team"), names(cache, namespace="cert:node7")) == (["a"], ["b"])
    for password in None, TOKEN, PASSWORD + "x":
        with pytest.raises(redis.AuthenticationError):
            tls.redis(password).get("a")
    with pytest.raises(redis.ConnectionError):
        tls.redis(holder="stranger").get("a")
    assert PASSWORD not in tls.daemon.log


def test_plain_tcp_with_the_flag_gives_strangers_a_namespace_of_their_own(start_daemon):
    address = calls.free_address()
    daemon = start_daemon("--listen", address, "--insecure-tcp")
    put(daemon.stub("Cache"), "private", b"x")
    stranger = make_stub(grpc.insecure_channel(address), "Cache", daemon.token())
    assert put(stranger, "a", b"x").key.namespace == "tcp:anonymous"
    assert names(stranger) == ["a"]
