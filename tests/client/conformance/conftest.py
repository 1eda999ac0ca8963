"""The setups of the scenarios. Each fixture gives the values of the table's {placeholders}."""

import contextlib
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from kerncache.v1 import cache_pb2 as pb
from support.calls import MiB, free_address, write_secret
from support.daemon import Daemon, wait_until
from support.versions import NEWER, OLDER, handshake_handler, install_release

TOKEN = "token-0123456789abcdef"
NOBODY = 65534


@pytest.fixture
def nowhere():
    return {"endpoint": "unix:/nonexistent/grpc.sock"}


@pytest.fixture
def local(daemon):
    for name in ("kerncache", "50%41 #?"):
        (daemon.root / name).symlink_to(daemon.runtime_dir)
    return {"daemon": daemon, "endpoint": daemon.endpoint, "root": daemon.root}


@pytest.fixture
def beside_a_dead_service(local):
    """Gives the driver a /run of its own, in which the system's service has left its socket."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("needs a mount namespace")
    (run := local["root"] / "system").mkdir()
    (run / "kerncache").mkdir()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(run / "kerncache/grpc.sock"))
    script = f'mount --bind {run} /run && exec "$@"'
    return local | {"wrapper": ["unshare", "--mount", "sh", "-c", script, "sh"]}


@pytest.fixture
def foreign():
    """A daemon that the user `nobody` runs."""
    if os.geteuid() != 0:
        pytest.skip("needs root, to act as several users")
    daemon = Daemon(user=NOBODY, group=NOBODY)
    os.chown(daemon.root, NOBODY, -1)
    with daemon:
        wait_until(lambda: (daemon.runtime_dir / "grpc.sock").exists(), "the socket")
        yield {"endpoint": daemon.endpoint}


@pytest.fixture
def login_that_needs_four(daemon):
    """A login.sock that answers nobody until four callers wait at once."""
    (directory := daemon.root / "needs-four").mkdir()
    (directory / "grpc.sock").symlink_to(daemon.runtime_dir / "grpc.sock")
    token = daemon.token()

    def answer():
        with contextlib.suppress(OSError):
            for caller in [listener.accept()[0] for _ in range(4)]:
                with caller:
                    caller.sendall(f"{token}\n".encode())

    with socket.create_server(str(directory / "login.sock"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=answer, daemon=True).start()
        yield {"endpoint": f"unix:{directory}/grpc.sock"}


def other_release(directory, version):
    address, programs = free_address(), install_release(directory / "bin", version)
    with Daemon("--listen", address, "--insecure-tcp", bin_dir=programs) as daemon:
        yield {"daemon": daemon, "endpoint": daemon.endpoint, "address": address}


@pytest.fixture
def older(tmp_path):
    yield from other_release(tmp_path, OLDER)


@pytest.fixture
def newer(tmp_path):
    yield from other_release(tmp_path, NEWER)


@pytest.fixture(scope="session")
def plain_tcp():
    address = free_address()
    with Daemon("--listen", address, "--insecure-tcp"):
        yield {"endpoint": address, "port": address.rpartition(":")[2]}


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    files = tmp_path_factory.mktemp("tls")
    for name in ("daemon", "worker"):
        command = f"openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN={name}"
        command += f" -addext subjectAltName=IP:127.0.0.1 -out {name}.pem -keyout {name}.key"
        subprocess.run(command.split(), cwd=files, check=True, capture_output=True)
    (files / "empty").touch()
    config = f"""
        tokens.worker = "{write_secret(files / "token", TOKEN)}"
        tls.cert_file = "{files}/daemon.pem"
        tls.key_file = "{files}/daemon.key"
        tls.client_ca_file = "{files}/worker.pem"
    """
    address = free_address()
    with Daemon("--listen", address, config=config):
        yield {"endpoint": address, "files": files, "token": TOKEN}


class FakeDaemon:
    """Does what the real one cannot be made to. A key's name says what."""

    PAUSE = 0.25

    def put(self, requests, context):
        for _ in requests:
            time.sleep(self.PAUSE)
        return pb.Entry()

    def get(self, request, context):
        if request.key.name == "slow":
            value = (bytes(range(251)) * 50_000)[: 10 * MiB]
            yield pb.GetResponse(entry={"size": len(value), "files": [{"size": len(value)}]})
            for start in range(0, len(value), MiB):
                time.sleep(self.PAUSE)
                yield pb.GetResponse(chunks=[{"data": value[start : start + MiB]}])
        elif request.key.name == "undescribed":
            yield pb.GetResponse()
        else:
            yield pb.GetResponse(entry={"size": 2, "files": [{"size": 2}]}, chunks=[{"data": b"x"}])
            if request.key.name == "damaged":
                context.abort(grpc.StatusCode.DATA_LOSS, "damaged")

    def batch_get(self, request, context):
        """Leaves every value to Get."""
        return pb.BatchGetResponse(results=[{} for r in request.requests if r.key.name != "lost"])

    def lease(self, request, context):
        name = request.lookup.key.name
        while name == "endless" and context.is_active():
            yield pb.LeaseEvent(state=pb.LeaseEvent.WAITING)
            time.sleep(self.PAUSE)
        if name == "novel":
            yield pb.LeaseEvent(state=99)

    def handler(self):
        def method(kind, function, request):
            make = getattr(grpc, f"{kind}_rpc_method_handler")
            return make(function, request.FromString, lambda reply: reply.SerializeToString())

        methods = {
            "Put": method("stream_unary", self.put, pb.PutRequest),
            "Get": method("unary_stream", self.get, pb.GetRequest),
            "BatchGet": method("unary_unary", self.batch_get, pb.BatchGetRequest),
            "Lease": method("unary_stream", self.lease, pb.LeaseRequest),
        }
        return grpc.method_handlers_generic_handler("kerncache.v1.Cache", methods)


@pytest.fixture
def fake():
    # A window that grew would swallow an upload long before it is read.
    server = grpc.server(
        ThreadPoolExecutor(2),
        [FakeDaemon().handler(), handshake_handler()],
        options=[("grpc.http2.bdp_probe", 0)],
    )
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield {"endpoint": f"127.0.0.1:{port}"}
    server.stop(None)
