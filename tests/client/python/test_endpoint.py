"""Finding a daemon, and deciding whether to trust it."""

import os
import pwd

import kerncache
import pytest
from kerncache import Key
from kerncache._endpoint import default_endpoint
from support.daemon import Daemon, wait_until

NOBODY = pwd.getpwnam("nobody")


def test_looks_in_the_variable_then_the_system_then_the_user(monkeypatch):
    monkeypatch.setenv("KERNCACHE_ENDPOINT", "node:1")
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/xdg")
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
