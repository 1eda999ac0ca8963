"""Daemons of other releases, for the tests of the version handshake."""

import re
import shutil

import grpc
from kerncache import __version__
from kerncache.v1 import admin_pb2

from support.daemon import BIN_DIR

OLDER, NEWER = "0.1.0", "9.0.0"
TOO_OLD = f"is kerncached {OLDER}, and this client needs .* or later: .* restart .*kerncache stop"


def install_release(directory, version):
    """Copies this build's programs, with a daemon that says that it is `version`."""
    directory.mkdir()
    for name in ("kerncache", "kerncache-cli", "kerncached"):
        shutil.copy(BIN_DIR / name, directory)
    daemon, ours = directory / "kerncached", f"{__version__}\0".encode()
    theirs = version.encode().ljust(len(ours), b"\0")
    program, count = re.subn(rb"(?<![\d.])" + re.escape(ours), theirs, daemon.read_bytes())
    assert count == 1
    daemon.write_bytes(program)
    return directory


def handshake_handler():
    """Lets a fake daemon pass for this release."""
    status = admin_pb2.DaemonStatus(version=__version__).SerializeToString()
    methods = {"GetStatus": grpc.unary_unary_rpc_method_handler(lambda request, context: status)}
    return grpc.method_handlers_generic_handler("kerncache.v1.Admin", methods)
