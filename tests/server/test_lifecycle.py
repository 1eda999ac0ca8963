"""Starting, stopping and being watched."""

import json
import os
import queue
import random
import re
import shutil
import socket
import stat
import subprocess
import urllib.request

import pytest
from kerncache.v1 import admin_pb2
from kerncache.v1 import cache_pb2 as pb
from support import calls
from support.calls import MiB, get, put
from support.daemon import BIN_DIR, REPOSITORY, wait_until


def failed_start(*args):
    result = subprocess.run([BIN_DIR / "kerncached", *args], capture_output=True, timeout=30)
    assert result.returncode == 3
    return result.stderr.decode()


def test_directories_in_use_are_refused(daemon, tmp_path):
    put(daemon.stub("Cache"), "a", b"x")
    error = failed_start("--data-dir", daemon.data_dir, "--runtime-dir", tmp_path)
    assert f"data directory {daemon.data_dir} is in use" in error
    error = failed_start("--data-dir", tmp_path, "--runtime-dir", daemon.runtime_dir)
    assert f"runtime directory {daemon.runtime_dir} is in use" in error
    assert get(daemon.stub("Cache"), "a") == b"x"


def test_a_socket_is_open_to_everyone_as_soon_as_it_is_there(start_daemon, tmp_path):
    daemon = start_daemon(umask=0o077)
    daemon.stop()
    shutil.rmtree(daemon.runtime_dir)
    parent = daemon.runtime_dir
    daemon.runtime_dir /= "nested"
    # strace holds each change of mode up, as a busy machine might.
    slow = ["strace", "-DDfo", tmp_path / "trace", "-e", "inject=/chmod:delay_enter=300ms"]
    daemon.process = subprocess.Popen([*slow, *daemon.command], umask=0o077)
    modes = {parent: 0o755, daemon.runtime_dir: 0o755}
    modes |= {daemon.runtime_dir / f"{name}.sock": 0o666 for name in ("redis", "grpc", "login")}
    for path, mode in modes.items():
        wait_until(path.exists, path)
        assert stat.S_IMODE(path.stat().st_mode) == mode, path


@pytest.mark.parametrize("marker", ["kerncache 2\n", None])
def test_an_unknown_format_is_left_untouched(daemon, marker):
    def contents():
        return {path: path.read_bytes() for path in daemon.data_dir.rglob("*") if path.is_file()}

    put(daemon.stub("Cache"), "a", b"x")
    daemon.stop()
    path = daemon.data_dir / "FORMAT"
    path.write_text(marker) if marker else path.unlink()
    before = contents()
    assert "unknown disk format" in failed_start(*daemon.command[1:])
    assert contents() == before
    path.write_text("kerncache 1\n")
    assert get(daemon.start().stub("Cache"), "a") == b"x"


def test_systemd_hears_of_readiness_liveness_and_the_end(start_daemon, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name := f"\0kerncache-test-{os.getpid()}")
        systemd.settimeout(30)
        variables = {"NOTIFY_SOCKET": "@" + name[1:], "WATCHDOG_USEC": "60000000"}
        daemon = start_daemon(env=variables | {"JOURNAL_STREAM": "1:1"})
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        assert daemon.stop() == 0
        wait_until(lambda: systemd.recv(99) == b"STOPPING=1", "the last message")
    assert daemon.log.startswith("<6>") and not list(daemon.runtime_dir.glob("*.sock"))


def test_stopping_lets_an_upload_finish(daemon):
    value = random.Random(0).randbytes(2 * MiB)
    *early, last = calls.messages("a", value)
    feed = queue.Queue()
    call = daemon.stub("Cache").Put.future(iter(feed.get, None))
    for message in early:
        feed.put(message)
    admin = daemon.stub("Admin")
    wait_until(lambda: admin.GetStats(admin_pb2.GetStatsRequest()).usage, "the upload to begin")
    daemon.process.terminate()
    wait_until(lambda: not (daemon.runtime_dir / "grpc.sock").exists(), "the daemon to be stopping")
    feed.put(last)
    feed.put(None)
    assert call.result().size == len(value) and daemon.process.wait(30) == 0
    assert get(daemon.start().stub("Cache"), "a") == value


def test_the_programs_need_no_cuda():
    for program in "kerncached", "kerncache":
        linked = subprocess.check_output(["ldd", BIN_DIR / program], text=True)
        assert not re.search("libcuda|libcublas|libnvrtc", linked)


def test_metrics_count_and_name_nobody(start_daemon):
    address = calls.free_address()
    cache = start_daemon("--metrics-listen", address).stub("Cache")
    for kind in "triton", "my_own_kind":
        key = pb.Key(namespace="hidden\n", kind=kind, name="a")
        put(cache, key, b"12345", cost={"seconds": 2})
        get(cache, key)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://{address}/metrics").read().decode()
    metrics = dict(line.split() for line in text.splitlines() if line.startswith("kerncache_"))
    assert metrics['kerncache_hits_total{kind="other"}'] == "1"
    assert metrics['kerncache_saved_milliseconds_total{kind="triton"}'] == "2000"
    assert (metrics["kerncache_entries"], metrics["kerncache_value_bytes"]) == ("2", "10")
    assert "hidden" not in text and "my_own_kind" not in text

    dashboard = json.loads((REPOSITORY / "deploy/grafana-dashboard.json").read_text())
    queries = str(dashboard["panels"]) + (REPOSITORY / "deploy/prometheus-alerts.yml").read_text()
    assert set(re.findall(r"kerncache_\w+", queries)) <= set(re.findall(r"kerncache_\w+", text))
