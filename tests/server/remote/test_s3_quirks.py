"""Stores that misbehave in ways that the real one cannot be made to."""

import hashlib
import json
import signal
from datetime import datetime, timedelta, timezone

import grpc
import pytest
from kerncache import Key
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.bucket import SECRET_KEY, node_options
from support.calls import Lease, MiB, get, names, put, redis_client, write_secret
from support.daemon import wait_until
from support.fake_s3 import FakeS3
from support.noisy_neighbor import noise

KEY = pb.Key(namespace="team", name="a")


@pytest.fixture
def store():
    """Takes the place of the real one."""
    with FakeS3() as server:
        yield server


@pytest.fixture
def start_node(start_daemon, tmp_path, store):
    def start(more_config="", **s3):
        options = node_options(tmp_path, f"http://localhost:{store.server_port}", "bucket", **s3)
        return start_daemon(**options | {"config": options["config"] + more_config})

    return start


def publish(node, values):
    cache, before = node.stub("Cache"), node.counters()["remote_uploads"]
    for name, value in values.items():
        put(cache, pb.Key(namespace="team", name=name), value)
    wait_until(lambda: node.counters()["remote_uploads"] == before + len(values), "the uploads")


def warnings(node):
    return "".join(node.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings)


def test_without_conditional_writes_leases_stay_per_node(start_node, store):
    store.conditions = None
    nodes = [start_node(), start_node()]
    wait_until(lambda: all("lacks conditional writes" in warnings(n) for n in nodes), "the probes")
    held = [Lease(node.stub("Cache"), KEY, "p") for node in nodes]
    assert [lease.state for lease in held] == ["GRANTED", "GRANTED"]
    assert Lease(nodes[0].stub("Cache"), KEY, "q").state == "WAITING"
    assert nodes[0].log.count("lacks conditional writes") == 1
    assert not any("/leases/" in path for path in store.objects)


def test_throttling_is_retried_without_tripping_the_breaker(start_node, store):
    writer, reader = start_node(), start_node()
    passing_errors = [(503, "SlowDown"), (500, "InternalError"), (400, "RequestTimeout")]
    store.errors += passing_errors
    put(writer.stub("Cache"), KEY, b"x")
    wait_until(lambda: writer.counters()["remote_uploads"], "the upload")
    store.errors += passing_errors
    assert get(reader.stub("Cache"), KEY) == b"x"
    assert not store.errors and "out of use" not in writer.log + reader.log


def test_a_refusal_is_named_and_the_upload_waits(start_node, store):
    node = start_node()
    store.forbidden = "/"
    put(node.stub("Cache"), KEY, b"x")
    wait_until(lambda: "403 AccessDenied; 1 uploads wait" in warnings(node), "the breaker")
    store.forbidden = "nothing"
    wait_until(lambda: node.counters()["remote_uploads"], "the upload")
    assert SECRET_KEY not in node.log


def test_one_refused_object_does_not_trip_the_breaker(start_node, store):
    writer, reader = start_node(), start_node()
    store.forbidden = hashlib.sha256(b"refused").hexdigest()[:16]
    put(reader.stub("Cache"), pb.Key(namespace="team", name="a", config_hash="refused"), b"x")
    put(writer.stub("Cache"), KEY, b"x")
    wait_until(lambda: writer.counters()["remote_uploads"], "the upload")
    assert get(reader.stub("Cache"), KEY) == b"x" and "out of use" not in reader.log


def test_a_value_that_expires_before_its_upload_takes_the_older_one_along(start_node, store):
    node = start_node()
    cache = node.stub("Cache")
    put(cache, KEY, b"old")
    wait_until(lambda: node.counters()["remote_uploads"], "the upload")
    store.forbidden = "/"
    put(cache, KEY, b"new", lifetime={"nanos": 1})
    store.forbidden = "nothing"
    assert get(cache, KEY) is None
    wait_until(lambda: node.counters()["remote_dropped"], "the deletion")
    assert get(cache, KEY) is None


def test_a_batch_that_runs_out_of_time_reports_no_false_miss_and_undoes_no_put(start_node, store):
    writer, node = start_node(), start_node(timeout="2s")
    publish(writer, {"a": b"old", "b": b"there"})

    # The batch's time runs out before its last keys, whose fetches are left in the queue.
    store.delay = 1
    keys = [pb.Key(namespace="team", name=str(name)) for name in (*range(200), "b", "a")]
    cache = node.stub("Cache")
    batch = cache.BatchGet(pb.BatchGetRequest(requests=[pb.GetRequest(key=key) for key in keys]))
    assert batch.results[31].code == grpc.StatusCode.NOT_FOUND.value[0]
    assert batch.results[-2] == pb.BatchGetResponse.Result()
    put(cache, KEY, b"new")
    wait_until(lambda: node.counters()["remote_misses"] >= 200, "the fetches")
    assert (get(cache, keys[-2]), get(cache, KEY)) == (b"there", b"new")


def team_password(tmp_path):
    password = write_secret(tmp_path / "password", "password-0123456789abcdef")
    return (
        f"""[namespaces.shared]
        writers = "root"
        shared_between_nodes = true
        redis_password_file = "{password}"
    """,
        password.read_text().strip(),
    )


def test_mget_and_prefetch_ask_in_parallel(start_node, store, tmp_path):
    config, password = team_password(tmp_path)
    values = {str(number): b"%d" % number for number in range(64)}
    with redis_client((writer := start_node(config)).redis_socket, password=password) as client:
        assert all(client.set(*pair) for pair in values.items())
    wait_until(lambda: writer.counters()["remote_uploads"] == 64, "the uploads")

    store.delay = 0.2
    with redis_client(start_node(config).redis_socket, password=password) as client:
        assert client.mget(values) == list(values.values())
    assert store.most_at_once > 8
    store.most_at_once = 0
    (node := start_node(config)).cli("prefetch", "--namespace", "shared")
    assert len(names(node.stub("Cache"))) == 64 and store.most_at_once > 8


def test_a_set_that_a_node_cannot_keep_leaves_the_buckets_copy(start_node, store, tmp_path):
    config, password = team_password(tmp_path)
    first, full = start_node(config), start_node('quotas.shared = "1M"\n' + config)
    for node in first, full:
        with redis_client(node.redis_socket, password=password) as client:
            assert client.set("graph", value := noise(0, 2 * MiB))
            assert client.set("later", b"x")
        wait_until(lambda node=node: node.counters()["remote_uploads"] >= 1, "an upload")
    wait_until(lambda: first.counters()["remote_uploads"] == 2, "the uploads")
    assert full.counters()["failed_puts"] == 1
    with redis_client(start_node(config).redis_socket, password=password) as client:
        assert client.get("graph") == value
    assert not [
        path for method, path in store.requests if method == "DELETE" and "/entries/" in path
    ]


@pytest.mark.parametrize("oddity", ["bare_etags", "one_write_a_second", "no_listing", "conflicts"])
def test_leases_reach_across_nodes_and_are_renewed(start_node, store, oddity):
    store.conditions = "bare" if oddity == "bare_etags" else "quoted"
    store.write_interval = 1 if oddity == "one_write_a_second" else 0
    store.may_list = oddity != "no_listing"
    nodes = [start_node(lease_time="2s" if store.write_interval == 0 else "4s") for _ in range(2)]
    store.conflicts = 3 if oddity == "conflicts" else 0
    held = [Lease(node.stub("Cache"), KEY, "p") for node in nodes]
    while held[0].state == held[1].state == "WAITING":  # Both writes of the claim got a conflict.
        wait_until(lambda: any(node.counters()["lease_grants"] for node in nodes), "a grant")
        next(h for h, n in zip(held, nodes, strict=True) if n.counters()["lease_grants"]).advance()
    wait_until(lambda: sum("/leases/" in path for path in store.written) > 3, "three renewals")
    assert sum(node.counters()["lease_grants"] for node in nodes) == 1
    assert ("s3:ListBucket" in warnings(nodes[0])) == (oddity == "no_listing")
    assert "conditional" not in warnings(nodes[0]) and "out of use" not in nodes[0].log
    probes = {path for path in store.written if "/probes/" in path}
    assert len(probes) == 2 and not probes & store.objects.keys()


def test_a_listing_needs_no_continuation_token(start_node, store):
    store.page_size = 3
    publish(start_node(), dict.fromkeys("abcdefgh", b"x"))
    (node := start_node()).cli("prefetch", "--namespace", "team")
    assert names(node.stub("Cache")) == list("abcdefgh")


def test_a_store_that_takes_its_time_to_join_the_parts_is_not_stalled(start_node, store):
    store.time_to_join = 2.5
    publish(node := start_node(timeout="1s"), {"a": (value := noise(0, 17 * MiB))})
    assert get(start_node().stub("Cache"), KEY) == value and "out of use" not in node.log


def test_the_parts_of_an_upload_that_an_outage_broke_are_removed_after_it(start_node, store):
    node = start_node(timeout="1s")
    store.breaks_at_part = 2
    put(node.stub("Cache"), KEY, noise(0, 17 * MiB))
    wait_until(lambda: "out of use" in warnings(node), "the breaker")
    assert store.uploads
    store.breaks_at_part, store.is_down = None, False
    wait_until(lambda: node.counters()["remote_uploads"] and not store.uploads, "the abort")


def test_a_store_that_wants_the_bucket_in_the_host_name(start_node, store):
    store.wants_virtual_host = True
    publish(start_node(addressing="virtual"), {"a": b"x"})
    assert get(start_node(addressing="virtual").stub("Cache"), KEY) == b"x"


def test_a_reload_renews_the_session_token(start_node, store):
    store.session_token = "first"
    publish(node := start_node(session_token="first"), {"a": b"x"})
    store.session_token = "second"
    put(node.stub("Cache"), KEY, b"y")
    wait_until(lambda: "ExpiredToken" in warnings(node), "the breaker")
    node.config_file.write_text(node.config_file.read_text().replace("first", "second"))
    node.process.send_signal(signal.SIGHUP)
    wait_until(lambda: node.counters()["remote_uploads"] == 2, "the upload")
    assert "only after a restart" not in node.log


def credential_script(directory, **fields):
    """Returns a command that prints these fields, and that logs its runs in `directory`/runs."""
    issued = {"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "hush"} | fields
    (directory / "new").write_text(json.dumps(issued))
    (directory / "new").rename(directory / "issued")
    return f"cat {directory}/issued && echo >> {directory}/runs"


def test_a_commands_credentials_are_renewed_before_they_expire(start_node, store, tmp_path):
    def issue(token, seconds):
        expiry = datetime.now(timezone.utc) + timedelta(seconds=seconds)
        return credential_script(tmp_path, SessionToken=token, Expiration=expiry.isoformat())

    store.session_token = "first"
    publish(node := start_node(credential_process=issue("first", 2)), {"a": b"x"})
    # The old ones stay while the command fails.
    (tmp_path / "issued").unlink()
    wait_until(lambda: "it exits with 1" in node.log, "a failure")
    publish(node, {"b": b"x"})
    runs = (tmp_path / "runs").read_text()
    issue("second", 3600)
    # The store still takes the old ones, so no refusal prompts this run.
    wait_until(lambda: (tmp_path / "runs").read_text() != runs, "the renewal", timeout=90)
    store.session_token = "second"
    publish(node, {"c": b"x"})
    assert "hush" not in node.log


def test_a_refusal_runs_the_command_again(start_node, store, tmp_path):
    node = start_node(credential_process=credential_script(tmp_path, SessionToken="revoked"))
    wait_until(lambda: "ExpiredToken" in warnings(node), "the refusal")
    credential_script(tmp_path)
    publish(node, {"a": b"x"})


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("exit 9", "it exits with 9"),
        ("echo hush", "does not print a JSON object"),
        ({"Version": 2}, '"Version": 1'),
        ({"SecretAccessKey": 5}, "lacks AccessKeyId or SecretAccessKey"),
        ({"SessionToken": "a\r\nHost: b"}, "control character"),
        ({"Expiration": "soon"}, "its Expiration is not a time"),
    ],
)
def test_a_bad_credential_command_is_named_and_not_quoted(start_node, tmp_path, command, cause):
    if isinstance(command, dict):
        command = credential_script(tmp_path, **command)
    node = start_node(credential_process=command)
    wait_until(lambda: cause in warnings(node), "the warning")
    assert "hush" not in node.log + warnings(node)


def test_a_lone_maker_makes_three_requests_and_waits_for_nobody(start_node, store, monkeypatch):
    publish(node := start_node(), {"first": b"x"})
    monkeypatch.setenv("KERNCACHE_RUN", "1 alone")
    client, before = node.client(namespace="team"), len(store.requests)
    assert client.get(Key("absent")) is None
    wait_until(lambda: len(store.requests) >= before + 2, "the run's prefetch")
    store.delay, before = 1.2, len(store.requests)
    assert client.get(Key("a")) is None
    with client.lease(Key("a")):
        methods = [method for method, _ in store.requests[before:]]
    assert methods[:3] == ["GET", "PUT", "GET"]
    (run,) = node.stub("Admin").ListRuns(admin_pb2.ListRunsRequest()).runs
    assert run.waits == node.counters()["lease_waits"] == 0
