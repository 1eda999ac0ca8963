"""Finds the daemon, decides whether to trust it, and logs in."""

import contextlib
import os
import pwd
import socket
import struct
from pathlib import Path

import grpc

from kerncache._errors import Error

_UNIX = "unix:"
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # A new channel must dial at once, not inherit the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


def default_endpoint() -> str:
    """Returns KERNCACHE_ENDPOINT, else the system's daemon if there is one, else the user's."""
    if endpoint := os.environ.get("KERNCACHE_ENDPOINT"):
        return endpoint
    if os.path.exists("/run/kerncache/grpc.sock"):
        return "unix:/run/kerncache/grpc.sock"
    if runtime_dir := os.environ.get("XDG_RUNTIME_DIR"):
        return f"unix:{runtime_dir}/kerncache/grpc.sock"
    return f"unix:/tmp/kerncache-{os.geteuid()}/grpc.sock"


def dial(endpoint: str, timeout: float) -> tuple[grpc.Channel, str]:
    """Returns a channel to `endpoint` and the token for its calls, which may be empty."""
    # With this on, gRPC restarts its threads in every forked child, such as a DataLoader's, and
    # sometimes hangs or crashes there.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        if endpoint.startswith(_UNIX):
            path = Path(endpoint.removeprefix(_UNIX)).absolute()
            token = _log_in(path, timeout)
            options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
            return grpc.insecure_channel(f"{_UNIX}{path}", options), token
        return _tcp_channel(endpoint), os.environ.get("KERNCACHE_TOKEN", "")
    except TimeoutError:
        raise Error("DEADLINE_EXCEEDED", f"{endpoint} did not answer in {timeout:g} s") from None
    except OSError as error:
        raise Error("UNAVAILABLE", f"cannot reach a daemon at {endpoint}: {error}") from None


def _log_in(grpc_socket: Path, timeout: float) -> str:
    with socket.socket(socket.AF_UNIX) as login:
        login.settimeout(timeout)
        login.connect(str(grpc_socket.with_name("login.sock")))
        peer = login.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        _, daemon_uid, _ = struct.unpack("iII", peer)
        if daemon_uid not in _trusted_uids():
            raise Error(
                "PERMISSION_DENIED",
                f"the daemon at {grpc_socket} runs as user {daemon_uid}, who could make this"
                " process run any code; name that user in KERNCACHE_TRUSTED_USERS to allow it",
            )
        if (owner := grpc_socket.stat().st_uid) != daemon_uid:
            raise Error(
                "PERMISSION_DENIED",
                f"{grpc_socket} belongs to user {owner}, but the daemon runs as user {daemon_uid}",
            )
        with login.makefile("rb") as reply:
            line = reply.readline(1024)
    if not (line.endswith(b"\n") and line.isascii() and line[:-1].decode().isprintable()):
        raise Error("UNAVAILABLE", f"the daemon at {grpc_socket} sent no token")
    return line[:-1].decode()


def _trusted_uids() -> set[int]:
    uids = {0, os.geteuid()}
    for user in ["kerncache", *os.environ.get("KERNCACHE_TRUSTED_USERS", "").split(",")]:
        with contextlib.suppress(KeyError):
            uids.add(int(user) if user.strip().isdecimal() else pwd.getpwnam(user.strip()).pw_uid)
    return uids


def _tcp_channel(endpoint: str) -> grpc.Channel:
    host, _, port = endpoint.rpartition(":")
    if not host or not port.isdecimal():
        raise Error(
            "INVALID_ARGUMENT", f"endpoint {endpoint!r} is neither unix:DIR/grpc.sock nor HOST:PORT"
        )
    if os.environ.get("KERNCACHE_PLAINTEXT") == "1":
        return grpc.insecure_channel(endpoint, _CHANNEL_OPTIONS)
    key, certificate = _read_named("KERNCACHE_TLS_KEY"), _read_named("KERNCACHE_TLS_CERT")
    if (key is None) != (certificate is None):
        raise Error(
            "INVALID_ARGUMENT", "set both KERNCACHE_TLS_CERT and KERNCACHE_TLS_KEY, or none"
        )
    roots = _read_named("KERNCACHE_TLS_CA") or _system_roots()
    credentials = grpc.ssl_channel_credentials(roots, key, certificate)
    return grpc.secure_channel(endpoint, credentials, _CHANNEL_OPTIONS)


def _read_named(variable: str) -> bytes | None:
    path = os.environ.get(variable)
    return Path(path).read_bytes() if path else None


def _system_roots() -> bytes | None:
    """Left alone, grpcio would use a list of its own, without the site's authorities."""
    import ssl

    path = ssl.get_default_verify_paths().cafile
    return Path(path).read_bytes() if path else None
