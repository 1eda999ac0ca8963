"""Finding a daemon, trusting it, and surviving one that misbehaves."""

import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support.daemon import BIN_DIR
from support.versions import handshake_handler

STRANGER = 54321


def test_status_tells_a_serving_daemon_from_a_frozen_or_absent_one(daemon, ask):
    assert daemon.endpoint in daemon.cli("status").stdout
    assert ask("status")["admin"]

    daemon.freeze()
    frozen = daemon.cli("status", env=daemon.environment(KERNCACHE_TIMEOUT="0.2"), check=False)
    assert frozen.returncode == 3
    assert "did not answer in 200 ms" in frozen.stderr

    daemon.kill()
    for command in (["status"], ["get", "name", "-o", "out"], ["ls", "--json"]):
        absent = daemon.cli(*command, check=False)
        assert (absent.returncode, absent.stdout) == (3, "")
        assert str(daemon.runtime_dir) in absent.stderr


def test_status_waits_for_a_daemon_that_is_starting(daemon):
    daemon.stop()
    command = [BIN_DIR / "kerncache", "status", "--wait", "1m"]
    with subprocess.Popen(command, env=daemon.environment()) as waiting:
        daemon.start()
    assert waiting.returncode == 0


def test_the_option_overrides_the_variable_before_or_after_the_command(daemon, alone):
    assert alone("--endpoint", daemon.endpoint, "status").returncode == 0
    assert alone("status", f"--endpoint={daemon.endpoint}").returncode == 0


@pytest.mark.skipif(Path("/run/kerncache").exists(), reason="the system's service would be found")
def test_the_users_own_daemon_is_found_by_default(daemon):
    (daemon.root / "kerncache").symlink_to(daemon.runtime_dir)
    environment = daemon.environment(KERNCACHE_ENDPOINT="", XDG_RUNTIME_DIR=str(daemon.root))
    assert f"{daemon.root}/kerncache/grpc.sock" in daemon.cli("status", env=environment).stdout


def test_the_token_serves_other_grpc_clients(daemon, ask):
    for token in (daemon.cli("token").stdout.strip(), ask("token")["token"]):
        status = daemon.stub("Admin", token).GetStatus(admin_pb2.GetStatusRequest())
        assert status.caller == ask("status")["caller"]


@pytest.mark.root
def test_another_users_daemon_needs_trust(daemon):
    daemon.stop()
    program = shutil.copy(BIN_DIR / "kerncached", daemon.root)
    subprocess.check_call(["chown", "-R", str(STRANGER), daemon.root])
    with subprocess.Popen([program, *daemon.command[1:]], user=STRANGER) as theirs:
        try:
            trusting = daemon.environment(KERNCACHE_TRUSTED_USERS=f"nobody,{STRANGER}")
            daemon.cli("status", "--wait", "30s", env=trusting)
            refused = daemon.cli("status", check=False)
        finally:
            theirs.kill()
    assert refused.returncode == 3
    assert f"KERNCACHE_TRUSTED_USERS={STRANGER}" in refused.stderr


@pytest.mark.root
def test_a_socket_of_another_owner_is_refused(daemon):
    os.chown(daemon.runtime_dir / "grpc.sock", STRANGER, -1)
    refused = daemon.cli("status", check=False)
    assert refused.returncode == 3
    assert f"belongs to the user {STRANGER}" in refused.stderr


def reply(path="file", size=4, data=b"evil", codec=pb.Chunk.RAW):
    entry = pb.Entry(files=[pb.File(path=path, size=size)], size=size)
    return pb.GetResponse(entry=entry, chunks=[pb.Chunk(codec=codec, data=data)])


@pytest.mark.parametrize(
    ("response", "ending", "exit_status"),
    [
        (reply("../../escaped"), None, 3),
        (reply("a/../../../escaped"), None, 3),
        (reply(size=5), None, 3),
        (reply(size=3), None, 3),
        (reply(codec=pb.Chunk.ZSTD), None, 3),
        (reply(codec=7), None, 3),
        (pb.GetResponse(), None, 3),
        (reply(), grpc.StatusCode.UNAVAILABLE, 3),
        (reply(), grpc.StatusCode.DATA_LOSS, 1),
        (reply(), None, 0),
    ],
)
def test_only_a_sound_reply_writes_anything(alone, response, ending, exit_status):
    def get(request, context):
        yield response.SerializeToString()
        if ending:
            context.abort(ending, "ended badly")

    methods = {"Get": grpc.unary_stream_rpc_method_handler(get)}
    handler = grpc.method_handlers_generic_handler("kerncache.v1.Cache", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler, handshake_handler()])
    endpoint = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    environment = os.environ | {"KERNCACHE_ENDPOINT": endpoint, "KERNCACHE_PLAINTEXT": "1"}
    result = alone("get", "name", "-o", "parent/out", env=environment)
    server.stop(None)

    assert result.returncode == exit_status, result.stderr
    written = [str(path) for path in Path().rglob("*") if path.name != "parent"]
    assert written == (["parent/out", "parent/out/file"] if exit_status == 0 else [])


def make_certificate(name):
    """Returns a self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = Path(f"{name}.pem").resolve(), Path(f"{name}.key").resolve()
    request = f"openssl req -x509 -newkey ec -pkeyopt group:P-256 -nodes -subj /CN={name}".split()
    files = ["-out", certificate, "-keyout", key, "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request, *files], check=True, capture_output=True)
    return str(certificate), str(key)


def test_tcp_takes_a_token_or_a_certificate_and_checks_the_daemons(start_daemon, tmp_path):
    daemons, daemons_key = make_certificate("daemon")
    workers, workers_key = make_certificate("worker")
    token = "0123456789abcdef0123"
    Path("token").write_text(token)
    Path("token").chmod(0o600)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    config = f"""
        tokens.ci = "{tmp_path}/token"
        tls = {{cert_file = "{daemons}", key_file = "{daemons_key}", client_ca_file = "{workers}"}}
    """
    daemon = start_daemon("--listen", address, config=config)

    def status(**settings):
        variables = {f"KERNCACHE_{name.upper()}": value for name, value in settings.items()}
        environment = daemon.environment(KERNCACHE_ENDPOINT=address, **variables)
        return daemon.cli("status", env=environment, check=False)

    assert "token:ci" in status(tls_ca=daemons, token=token).stdout
    assert "cert:worker" in status(tls_ca=daemons, tls_cert=workers, tls_key=workers_key).stdout
    assert status(tls_ca=daemons, token="wrong").returncode == 3
    assert status(tls_ca=workers, token=token).returncode == 3
    assert status(plaintext="1", token=token).returncode == 3
    assert "KERNCACHE_TLS_CA: cannot read 'absent'" in status(tls_ca="absent").stderr
    assert "go together" in status(tls_cert=workers).stderr
    assert "printable" in status(tls_ca=daemons, token="line\nbreak").stderr
