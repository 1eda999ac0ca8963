"""Stores that misbehave in ways that the real one cannot be made to."""

import hashlib
import http.server
import threading
import time

import grpc
import pytest
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.bucket import SECRET_KEY, node_options
from support.calls import Lease, get, put
from support.daemon import wait_until

KEY = pb.Key(namespace="team", name="a")


class Handler(http.server.BaseHTTPRequestHandler):
    """Keeps objects and ignores conditions. Entries first get the server's `errors`, in turn."""

    def do_PUT(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self._fail():
            self.server.objects[self.path] = body
            self._answer(200, b"")

    def do_GET(self):
        if not self._fail():
            body = self.server.objects.get(self.path)
            self._answer(404 if body is None else 200, body or b"")

    def do_DELETE(self):
        if not self._fail():
            self.server.objects.pop(self.path, None)
            self._answer(200, b"")

    def _fail(self):
        if self.command == "GET":
            time.sleep(self.server.delay)
        if self.server.forbidden in self.path:
            status, code = 403, "AccessDenied"
        elif "/entries/" in self.path and self.server.errors:
            status, code = self.server.errors.pop(0)
        else:
            return False
        self._answer(status, f"<Error><Code>{code}</Code></Error>".encode())
        return True

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def store():
    """Takes the place of the real one."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.errors, server.forbidden, server.delay = {}, [], "nothing", 0
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def start_node(start_daemon, tmp_path, store):
    endpoint = f"http://127.0.0.1:{store.server_port}"
    return lambda **s3: start_daemon(**node_options(tmp_path, endpoint, "bucket", **s3))


def warnings(node):
    return "".join(node.stub("Admin").GetStatus(admin_pb2.GetStatusRequest()).warnings)


def test_without_conditional_writes_leases_stay_per_node(start_node, store):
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


def test_a_value_that_goes_before_its_upload_takes_the_older_one_along(start_node, store):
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


def test_a_batch_waits_once_and_its_late_fetches_undo_no_put(start_node, store):
    writer, node = start_node(), start_node(timeout="2s")
    put(writer.stub("Cache"), KEY, b"old")
    wait_until(lambda: writer.counters()["remote_uploads"], "the upload")

    # The batch's time runs out long before its last key, whose fetch is left in the queue.
    store.delay = 1
    keys = [*(pb.Key(namespace="team", name=str(number)) for number in range(60)), KEY]
    cache = node.stub("Cache")
    batch = cache.BatchGet(pb.BatchGetRequest(requests=[pb.GetRequest(key=key) for key in keys]))
    assert batch.results[-1].code == grpc.StatusCode.NOT_FOUND.value[0]
    put(cache, KEY, b"new")
    wait_until(lambda: node.counters()["remote_misses"] == 61, "the fetches")
    assert get(cache, KEY) == b"new"
