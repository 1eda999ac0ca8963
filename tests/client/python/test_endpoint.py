"""Finding a daemon, and deciding whether to trust it."""

import os
import pwd
import subprocess

import kerncache
import pytest
from kerncache import Key
from kerncache._client.endpoint import default_endpoint
from support.calls import free_address
from support.daemon import Daemon, wait_until

NOBODY = pwd.getpwnam("nobody")


def test_looks_in_the_variable_then_the_system_then_the_user(monkeypatch):
    monkeypatch.setenv("KERNCACHE_ENDPOINT", "node:1")
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/xdg")
    monkeypatch.setattr(os, "access", lambda path, mode: True)
    monkeypatch.setattr(os.path, "exists", lambda path: True)
    assert default_endpoint() == "node:1"
    monkeypatch.delenv("KERNCACHE_ENDPOINT")
    assert default_endpoint() == "unix:/run/kerncache/grpc.sock"
    monkeypatch.setattr(os.path, "exists", lambda path: False)
    assert default_endpoint() == "unix:/xdg/kerncache/grpc.sock"
    monkeypatch.delenv("XDG_RUNTIME_DIR")
    assert default_endpoint() == f"unix:/tmp/kerncache-{os.geteuid()}/grpc.sock"


@pytest.mark.parametrize("endpoint", ["/a/grpc.sock", "node", "node:port", ":1"])
def test_a_malformed_endpoint_is_named(endpoint):
    with pytest.raises(kerncache.Error, match="nor HOST:PORT"):
        kerncache.Client(endpoint).get(Key("value"))


@pytest.mark.root
def test_another_users_daemon_is_trusted_only_by_name(monkeypatch):
    daemon = Daemon(user=NOBODY.pw_uid, group=NOBODY.pw_gid)
    os.chown(daemon.root, NOBODY.pw_uid, -1)
    with daemon:
        with pytest.raises(kerncache.Error, match="KERNCACHE_TRUSTED_USERS"):
            daemon.client().get(Key("value"))
        for users in ("no-such-user, nobody", str(NOBODY.pw_uid)):
            monkeypatch.setenv("KERNCACHE_TRUSTED_USERS", users)
            wait_until(lambda: (daemon.runtime_dir / "grpc.sock").exists(), "the socket")
            assert daemon.client().get(Key("value")) is None


@pytest.mark.root
def test_both_sockets_must_have_one_owner(daemon):
    os.chown(daemon.runtime_dir / "grpc.sock", NOBODY.pw_uid, -1)
    with pytest.raises(kerncache.Error, match=f"belongs to user {NOBODY.pw_uid}"):
        daemon.client().get(Key("value"))


def self_signed(path):
    """Returns the files of a new certificate for 127.0.0.1 and of its key."""
    files = f"{path}.pem", f"{path}.key"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={path.name}".split()
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]]
    subprocess.run(command, check=True, capture_output=True)
    return files


@pytest.fixture
def outcome_with(monkeypatch):
    """Makes a call with some KERNCACHE_ variables, and returns the status code."""

    def call(**settings):
        with monkeypatch.context() as changes:
            for name, value in settings.items():
                changes.setenv(f"KERNCACHE_{name.upper()}", value)
            try:
                with kerncache.Client() as client:
                    client.put(Key("value"), b"")
            except kerncache.Error as error:
                return error.code
        return "OK"

    return call


def test_tcp_checks_both_sides(start_daemon, tmp_path, outcome_with):
    server, server_key = self_signed(tmp_path / "daemon")
    worker, worker_key = self_signed(tmp_path / "worker")
    token = "a-token-of-some-length"
    (tmp_path / "token").write_text(token)
    (tmp_path / "token").chmod(0o600)
    config = f"""
        tokens.worker = "{tmp_path}/token"
        tls = {{cert_file = "{server}", key_file = "{server_key}", client_ca_file = "{worker}"}}
    """
    tcp = {"endpoint": free_address()}
    start_daemon("--listen", tcp["endpoint"], config=config)
    assert outcome_with(**tcp, tls_ca=server, token=token) == "OK"
    assert outcome_with(**tcp, tls_ca=server, tls_cert=worker, tls_key=worker_key) == "OK"
    assert outcome_with(**tcp, tls_ca=server, token="wrong") == "UNAUTHENTICATED"
    assert outcome_with(**tcp, token=token) == "UNAVAILABLE"
    assert outcome_with(**tcp, tls_ca=server, tls_cert=worker) == "INVALID_ARGUMENT"


def test_tcp_without_tls_must_be_asked_for(start_daemon, outcome_with):
    endpoint = free_address()
    start_daemon("--listen", endpoint, "--insecure-tcp")
    assert outcome_with(endpoint=endpoint) == "UNAVAILABLE"
    assert outcome_with(endpoint=endpoint, plaintext="1") == "OK"
