"""Mounts that behave like nodes' views of one network file system, and daemons on them."""

import concurrent.futures
import ctypes
import mmap
import random
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from kerncache import Key

from support.daemon import BIN_DIR, clean_environment, wait_until


class Control(ctypes.Structure):
    """As in tests/server/network_fs.cc."""

    _NAMES = ("delay_us", "frozen", "write_error", "stale_every", "clock_skew", "calls")
    _fields_ = tuple((name, ctypes.c_int) for name in _NAMES)


class Mount:
    """A FUSE view of `backing` at `path`. Its faults are the attributes of `control`."""

    def __init__(self, backing, cache_seconds=60, **faults):
        if not (BIN_DIR / "network_fs").exists():
            pytest.skip("needs the tests' programs, and libfuse")
        self._root = tempfile.TemporaryDirectory(prefix="kc-", dir="/tmp")
        self.path, control = Path(self._root.name, "mount"), Path(self._root.name, "control")
        self.path.mkdir()
        control.write_bytes(bytes(Control(**faults)))
        with control.open("r+b") as file:
            self.control = Control.from_buffer(mmap.mmap(file.fileno(), 0))
        command = [BIN_DIR / "network_fs", backing, self.path, control, str(cache_seconds)]
        self._process = subprocess.Popen(command)

    def __enter__(self):
        def is_mounted():
            return f" {self.path} " in Path("/proc/self/mounts").read_text()

        wait_until(lambda: is_mounted() or self._process.poll() is not None, "the mount")
        if not is_mounted():
            self._root.cleanup()
            pytest.skip("needs the right to mount with FUSE")
        return self

    def __exit__(self, *exception):
        self.control.frozen = 0
        self._process.terminate()
        self._process.wait()
        self._root.cleanup()


def on_host(name):
    """The variables with which kerncache's programs take that name for the host's."""
    return {"LD_PRELOAD": str(BIN_DIR / "libother_host.so"), "FAKE_HOST": name}


def sharing(mount, host):
    """Returns the options of a `Daemon` on that host, which shares through the mount."""
    return {"env": clean_environment() | on_host(host) | {"KERNCACHED_SHARE": str(mount.path)}}


def disk_use(directory):
    return sum(path.lstat().st_blocks * 512 for path in Path(directory).rglob("*"))


def make_all_cold(nodes, entries, kill_a_maker=False):
    """Has a worker on each daemon get or make every entry. Returns the names of those it made.

    With `kill_a_maker`, the first daemon to be granted a lease is killed instead.
    """
    made, victim = [], threading.Lock()

    def work(node):
        client = node.client(timeout=60)
        names = [str(number) for number in range(entries)]
        names[1:] = random.Random(nodes.index(node)).sample(names[1:], entries - 1)
        for name in names:
            if client.get(Key(name)) is None:
                with client.lease(Key(name)) as must_make:
                    if must_make and kill_a_maker and victim.acquire(blocking=False):
                        return node.kill()
                    if must_make:
                        made.append(name)
                        client.put(Key(name), name.encode() * 1000)
            assert client.get(Key(name)) == name.encode() * 1000

    with concurrent.futures.ThreadPoolExecutor(len(nodes)) as threads:
        list(threads.map(work, nodes))
    return made


def write_at_once(nodes, total, size):
    """Puts about `total` bytes that do not compress, and waits for the uploads."""

    def work(node):
        client, generator = node.client(timeout=60), random.Random(nodes.index(node))
        for _ in range(total // size // len(nodes)):
            client.put(Key(str(generator.random())), generator.randbytes(size))
        node.cli("flush", "--wait", "4m")

    with concurrent.futures.ThreadPoolExecutor(len(nodes)) as threads:
        list(threads.map(work, nodes))
