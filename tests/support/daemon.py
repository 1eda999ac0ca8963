"""Runs the real daemon, and the real command line against it."""

import contextlib
import importlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import types
from collections import Counter
from pathlib import Path

import grpc
import kerncache
from google.protobuf import message_factory
from kerncache.v1 import admin_pb2

REPOSITORY = Path(__file__).resolve().parents[2]
BIN_DIR = Path(os.environ.get("KERNCACHE_BIN_DIR", REPOSITORY / "build/release/bin")).resolve()


def wait_until(condition, what, timeout=30):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return result


def clean_environment():
    """Returns this process's environment without the settings of any cache."""
    prefixes = ("KERNCACHE_", "TORCHINDUCTOR_", "TORCH_COMPILE_", "TRITON_CACHE_", "TRITON_REDIS_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


@contextlib.contextmanager
def acting_as(uid, gid=0):
    """Connections made within the block belong to `uid`, whoever uses them later."""
    os.setegid(gid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


class Daemon:
    """A kerncached with directories of its own, which outlive its restarts.

    `args` are added to its command line. `config` is the text of a configuration file. `popen`
    goes to subprocess.Popen. As a context manager, it starts and at the end leaves nothing behind.
    """

    def __init__(self, *args, gpus="none", config=None, bin_dir=BIN_DIR, **popen):
        # A socket's path has room for 107 bytes, which pytest's directories can exceed.
        self.root = Path(tempfile.mkdtemp(prefix="kc-", dir="/tmp"))
        self.root.chmod(0o755)
        self.data_dir = self.root / "data"
        self.runtime_dir = self.root / "run"
        self.config_file = self.root / "config"
        self.redis_socket = self.runtime_dir / "redis.sock"
        self.endpoint = f"unix:{self.runtime_dir}/grpc.sock"
        self.args = ["--gpus", gpus, *args]
        if config is not None:
            self.config_file.write_text(config)
            self.args += ["--config", self.config_file]
        self.program = Path(bin_dir, "kerncached")
        if "user" in popen:  # The checkout may be in a directory that is closed to that user.
            self.program = Path(shutil.copy(self.program, self.root))
        self.process = None
        self._popen = popen
        self._connections = []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()

    @property
    def command(self):
        directories = ["--data-dir", self.data_dir, "--runtime-dir", self.runtime_dir]
        return [str(part) for part in (self.program, *directories, *self.args)]

    @property
    def log(self):
        """All that the daemon has printed, over all of its starts."""
        return (self.root / "log").read_text(errors="replace")

    def start(self):
        """Returns once the daemon serves."""
        with open(self.root / "log", "ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, **self._popen)
        wait_until(self._serves, "the daemon to serve", timeout=120)
        return self

    def stop(self):
        """Asks the daemon to end, and returns its exit status."""
        self.process.terminate()
        self.thaw()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        return self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        for connection in self._connections:
            connection.close()
        if self.process:
            self.kill()
        shutil.rmtree(self.root)

    def client(self, **options):
        """Returns a new kerncache.Client."""
        self._connections.append(kerncache.Client(self.endpoint, **options))
        return self._connections[-1]

    def token(self):
        """Logs in."""
        with socket.socket(socket.AF_UNIX) as login:
            login.settimeout(10)
            login.connect(str(self.runtime_dir / "login.sock"))
            with login.makefile() as reply:
                return reply.readline().strip()

    def channel(self):
        """Returns a gRPC channel with a connection of its own, not logged in."""
        options = {
            "grpc.default_authority": "localhost",
            "grpc.max_receive_message_length": -1,
            "grpc.use_local_subchannel_pool": 1,
        }
        self._connections.append(grpc.insecure_channel(self.endpoint, list(options.items())))
        return self._connections[-1]

    def log_in_as(self, uid, gid=0):
        """Returns a channel and a token of another user. Needs root."""
        channel = self.channel()
        health = channel.unary_unary("/grpc.health.v1.Health/Check")
        with acting_as(uid, gid):
            health(b"", timeout=30)
            return channel, self.token()

    def stub(self, service, token=None):
        """Returns a raw stub for "Cache", "Admin" or "Tuner", good until the daemon restarts."""
        return make_stub(self.channel(), service, self.token() if token is None else token)

    def counters(self, kind=None):
        """Returns the daemon's counters, which outlive a restart, for one kind or for all."""
        total = Counter()
        for activity in self.stub("Admin").GetStats(admin_pb2.GetStatsRequest()).activity:
            if kind in (None, activity.kind):
                total.update(dict(activity.counters))
        return total

    def leases(self):
        """Returns the leases. May be polled: the daemon limits a user's open connections."""
        with self.channel() as channel:
            admin = make_stub(channel, "Admin", self.token())
            return admin.ListLeases(admin_pb2.ListLeasesRequest()).leases

    def environment(self, **variables):
        """Returns the environment for a process that is to find this daemon."""
        return clean_environment() | {"KERNCACHE_ENDPOINT": self.endpoint} | variables

    def cli(self, *args, check=True, **run):
        """Runs `kerncache ARGS`, and returns a CompletedProcess with its output as text."""
        run = {"env": self.environment(), "text": True, "timeout": 300} | run
        command = [str(part) for part in (BIN_DIR / "kerncache", *args)]
        result = subprocess.run(command, capture_output=True, **run)
        assert not check or result.returncode == 0, f"{command} failed:\n{result.stderr}"
        return result

    def _serves(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"kerncached ended with {self.process.returncode}:\n{self.log}")
        try:
            with kerncache.Client(self.endpoint, namespace="", read_namespaces=[]) as client:
                next(client.list_keys(kind="no_such_kind"), None)  # A seek, not a scan.
        except kerncache.Error as error:
            return error.code not in ("UNAVAILABLE", "DEADLINE_EXCEEDED")
        return True


def make_stub(channel, service, token, run=b""):
    """Returns an object with the methods of `service`. An empty token or run is not sent."""
    module = importlib.import_module(f"kerncache.v1.{service.lower()}_pb2")
    metadata = [("authorization", f"Bearer {token}")] if token else []
    metadata += [("kerncache-run-bin", run)] if run else []
    described = module.DESCRIPTOR.services_by_name[service]

    def bind(method):
        sends = "stream" if method.client_streaming else "unary"
        receives = "stream" if method.server_streaming else "unary"
        call = getattr(channel, f"{sends}_{receives}")(
            f"/{described.full_name}/{method.name}",
            lambda request: request.SerializeToString(),
            message_factory.GetMessageClass(method.output_type).FromString,
        )

        def invoke(request, timeout=120):
            return call(request, timeout=timeout, metadata=metadata)

        invoke.future = lambda request: call.future(request, timeout=120, metadata=metadata)
        return invoke

    return types.SimpleNamespace(**{method.name: bind(method) for method in described.methods})
