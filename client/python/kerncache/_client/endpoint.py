"""Finds the daemon, decides whether to trust it, and logs in."""

import contextlib
import os
import pwd
import socket
import struct
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from kerncache import _settings
from kerncache._errors import Error

if TYPE_CHECKING:  # `enable()` looks for the daemon long before anything needs gRPC.
    import grpc

_UNIX = "unix:"
_SERVICE_DIR = "/run/kerncache"
_MAX_SOCKET_PATH = 107
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # A new channel must dial at once, not inherit the back-off of one that failed.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
)


def default_endpoint(strict: bool = False) -> str:
    """Returns KERNCACHE_ENDPOINT, else the system's daemon if it listens, else the user's.

    With `strict`, a malformed variable is passed on, for `dial` to refuse.
    """
    setting = _settings.ENDPOINT
    named = is_named() and (os.environ[setting.name] if strict else setting.get())
    return named or _UNIX + _find_socket()


def is_named() -> bool:
    """Whether the user has set an endpoint."""
    return bool(os.environ.get(_settings.ENDPOINT.name)) and not _own_socket_of_run()


def _own_socket_of_run() -> str:
    """Returns the socket of KERNCACHE_ENDPOINT if `kerncache run` set that to the user's daemon."""
    given = os.environ.get(_settings.ENDPOINT.name, "")
    is_own = any(given == f"{_UNIX}{runtime}/grpc.sock" for runtime in _runtime_dirs())
    return given.removeprefix(_UNIX) if is_own and _settings.AUTOSTART.get() else ""


def is_service(endpoint: str) -> bool:
    return endpoint == f"{_UNIX}{_SERVICE_DIR}/grpc.sock"


def is_served() -> bool:
    """Whether a daemon listens in one of the usual places."""
    grpc_socket = Path(_find_socket())
    return grpc_socket.with_name("login.sock").exists() and _listens(str(grpc_socket))


def _find_socket() -> str:
    """Returns that of the system's daemon if it listens, else the user's."""
    # A job stays with the daemon that `kerncache run` found, even if the service starts later.
    if (found := _own_socket_of_run()) and _listens(found):
        return found
    service, own = f"{_SERVICE_DIR}/grpc.sock", f"{_runtime_dir()}/grpc.sock"
    if _settings.SHARE.get():  # The service could not write to a user's directory.
        return own
    # A service that is restarting keeps its directory.
    use_service = os.path.exists(_SERVICE_DIR) and (_listens(service) or not _listens(own))
    return service if use_service else own


def _runtime_dirs() -> tuple[str, str]:
    base, fallback = os.environ.get("XDG_RUNTIME_DIR"), f"/tmp/kerncache-{os.geteuid()}"
    return f"{base}/kerncache" if base else fallback, fallback


def _runtime_dir() -> str:
    """A batch job often inherits XDG_RUNTIME_DIR from a login that has ended, or another host."""
    preferred, fallback = _runtime_dirs()
    wanted = Path(preferred).absolute()
    nearest = next(filter(os.path.exists, [wanted, *wanted.parents]), wanted.anchor)
    fits = len(bytes(wanted / "login.sock")) <= _MAX_SOCKET_PATH
    return preferred if fits and os.access(nearest, os.W_OK | os.X_OK) else fallback


def _listens(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, BlockingIOError | PermissionError)
    return True


def dial(endpoint: str, timeout: float) -> tuple["grpc.Channel", str]:
    """Returns a channel to `endpoint` and the token for its calls, which may be empty."""
    import grpc

    # With this on, gRPC restarts its threads in every forked child, such as a DataLoader's, and
    # sometimes hangs or crashes there.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    try:
        endpoint = _settings.ENDPOINT.parse(endpoint)
    except ValueError as error:
        raise Error("INVALID_ARGUMENT", str(error)) from None
    if not endpoint.startswith(_UNIX):
        token = _tcp_token()
        return _tcp_channel(endpoint), token
    try:
        path = Path(endpoint.removeprefix(_UNIX)).absolute()
        pinned, token = _log_in(path, timeout)
    except TimeoutError:
        raise Error("DEADLINE_EXCEEDED", f"{endpoint} did not answer in {timeout:g} s") from None
    except OSError as error:
        code = "PERMISSION_DENIED" if isinstance(error, PermissionError) else "UNAVAILABLE"
        raise Error(code, f"cannot reach a daemon at {endpoint}: {error}") from None
    options = (*_CHANNEL_OPTIONS, ("grpc.default_authority", "localhost"))
    channel = grpc.insecure_channel(_UNIX + _name_of(pinned), options)
    weakref.finalize(channel, os.close, pinned).atexit = False
    return channel, token


def _name_of(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _listener_of(connection: socket.socket, path: str, timeout: float) -> int:
    """Connects, and returns the user at the other end."""
    connection.settimeout(timeout)
    connection.connect(path)
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", peer)[1])


def _log_in(grpc_socket: Path, timeout: float) -> tuple[int, str]:
    """Returns a descriptor of the socket's file, whose listener is trusted, and a token.

    grpcio connects by name, whenever it likes, and does not tell to whom. A path can be given to
    another socket meanwhile. The file that a descriptor names has only ever one listener.
    """
    login_socket = grpc_socket.parent / "login.sock"
    for path in (grpc_socket, login_socket):
        if len(bytes(path)) > _MAX_SOCKET_PATH:
            raise Error(
                "INVALID_ARGUMENT",
                f"the socket path {path} is longer than the system's limit of"
                f" {_MAX_SOCKET_PATH} bytes",
            )
    with contextlib.ExitStack() as on_failure, socket.socket(socket.AF_UNIX) as login:
        daemon_uid = _listener_of(login, str(login_socket), timeout)
        if daemon_uid not in (0, os.geteuid()) and daemon_uid not in _named_uids():
            raise Error(
                "PERMISSION_DENIED",
                f"the daemon at {grpc_socket} runs as user {daemon_uid}, who could make this"
                " process run any code; name that user in KERNCACHE_TRUSTED_USERS to allow it",
            )
        on_failure.callback(os.close, pinned := os.open(grpc_socket, os.O_PATH))
        with socket.socket(socket.AF_UNIX) as probe:
            owners = {_listener_of(probe, _name_of(pinned), timeout), os.fstat(pinned).st_uid}
        if others := owners - {daemon_uid}:
            raise Error(
                "PERMISSION_DENIED",
                f"{grpc_socket} belongs to user {others.pop()}, but the daemon runs as user"
                f" {daemon_uid}",
            )
        with login.makefile("rb") as reply:
            line = reply.readline(1024)
        if not (line.endswith(b"\n") and line.isascii() and line[:-1].decode().isprintable()):
            raise Error("UNAVAILABLE", f"the daemon at {grpc_socket} sent no token")
        on_failure.pop_all()
    return pinned, line[:-1].decode()


def _named_uids() -> set[int]:
    """Looking a name up may load libraries, or ask a directory server."""
    uids = set()
    for user in ["kerncache", *_settings.TRUSTED_USERS.get()]:
        with contextlib.suppress(KeyError):
            uids.add(int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid)
    return uids


def _tcp_token() -> str:
    token = _settings.TOKEN.get()
    if not (token.isascii() and token.isprintable()):
        raise Error("INVALID_ARGUMENT", "KERNCACHE_TOKEN may hold only printable ASCII characters")
    return token


def _tcp_channel(endpoint: str) -> "grpc.Channel":
    import grpc

    if _settings.PLAINTEXT.get():
        return grpc.insecure_channel(endpoint, _CHANNEL_OPTIONS)
    if bool(_settings.TLS_CERT.get()) != bool(_settings.TLS_KEY.get()):
        raise Error("INVALID_ARGUMENT", "KERNCACHE_TLS_CERT and KERNCACHE_TLS_KEY go together")
    roots = _read_pem(_settings.TLS_CA) or _system_roots()
    certificate, key = _read_pem(_settings.TLS_CERT), _read_pem(_settings.TLS_KEY)
    if (certificate is None) != (key is None):
        raise Error("INVALID_ARGUMENT", "KERNCACHE_TLS_CERT or KERNCACHE_TLS_KEY is an empty file")
    credentials = grpc.ssl_channel_credentials(roots, key, certificate)
    return grpc.secure_channel(endpoint, credentials, _CHANNEL_OPTIONS)


def _read_pem(setting: _settings.Setting[str]) -> bytes | None:
    """An empty file counts as none."""
    if not (path := setting.get()):
        return None
    try:
        text = Path(path).read_bytes()
    except OSError as error:
        message = f"{setting.name}: cannot read {path!r}: {error.strerror}"
        raise Error("INVALID_ARGUMENT", message) from None
    if text and b"-----BEGIN " not in text:
        raise Error("INVALID_ARGUMENT", f"{setting.name}: {path!r} is not PEM")
    return text or None


def _system_roots() -> bytes | None:
    """Left alone, grpcio would use a list of its own, without the site's authorities."""
    import ssl

    if path := ssl.get_default_verify_paths().cafile:
        with contextlib.suppress(OSError):
            return Path(path).read_bytes()
    return None
