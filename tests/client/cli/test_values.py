"""put, get and snapshot."""

import filecmp
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from kerncache import Key
from support.daemon import BIN_DIR
from support.trees import make_tree, read_tree


def test_each_part_of_the_key_tells_entries_apart(daemon, put):
    keys = [[], ["--rank", "0"], ["--rank", "1"], ["--kind", "cpp"], ["--config-hash", "h"]]
    for key in keys:
        assert daemon.cli("get", "status", "-o", "out", *key, check=False).returncode == 1
        put("status", *key, value=str(key).encode())
    assert not Path("out").exists()
    for key in keys:
        assert daemon.cli("get", "status", "-o", "-", *key).stdout == str(key)
    assert daemon.cli("get", "status", "-o", "-", "--rank", "7", "--or-shared").stdout == "[]"


def test_the_python_client_reads_and_writes_the_same_values(daemon, client, put):
    put("from-cli", "--rank", "2", "--config-hash", "h", value=b"\x00\xff")
    assert client.get(Key("from-cli", rank=2, config_hash="h")) == b"\x00\xff"
    client.put(Key("from-python"), {"a/b": b"1"})
    daemon.cli("get", "from-python", "-o", "out")
    assert Path("out/a/b").read_bytes() == b"1"


@pytest.mark.parametrize("seed", range(5))
def test_directories_round_trip(daemon, seed):
    tree = make_tree(Path("in"), random.Random(seed))
    daemon.cli("put", "tree", tree)
    daemon.cli("get", "tree", "-o", "new/parent/out/")
    assert read_tree(Path("new/parent/out")) == read_tree(tree)
    assert os.listdir("new/parent") == ["out"]


def test_an_empty_directory_is_a_value(daemon):
    os.mkdir("in")
    daemon.cli("put", "empty", "in")
    daemon.cli("get", "empty", "-o", "out")
    assert os.listdir("out") == []


def test_a_large_value_moves_in_bounded_memory(daemon):
    def peak_mib(*args):
        # A small parent, because a child's peak starts from that of the process that forked it.
        measure = (
            "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]);"
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [sys.executable, "-c", measure, BIN_DIR / "kerncache", *args]
        return int(subprocess.check_output(command, env=daemon.environment())) / 1024

    generator = random.Random(1)
    with open("large", "wb") as file:
        for _ in range(256):
            file.write(generator.randbytes(2**20))
    assert peak_mib("put", "large", "large") < 128
    assert peak_mib("get", "large", "-o", "out") < 128
    assert filecmp.cmp("large", "out", shallow=False)


def test_a_link_to_a_file_is_stored_by_content(daemon):
    os.mkdir("in")
    Path("target").write_text("content")
    os.symlink("../target", "in/link")
    daemon.cli("put", "tree", "in")
    daemon.cli("get", "tree", "-o", "out")
    assert not Path("out/link").is_symlink()
    assert Path("out/link").read_text() == "content"


def make_too_large(path):
    Path(path).touch()
    os.truncate(path, 4 * 2**30 + 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (os.mkfifo, "'in/odd': it is a pipe"),
        (lambda path: os.symlink("..", path), "'in/odd': it is a link to a directory"),
        (lambda path: os.symlink("absent", path), "'in/odd': No such file"),
        (lambda path: os.mkdir(path.encode() + b"\xff"), r"'odd\xff' is not UTF-8"),
        (make_too_large, "4 GiB"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_the_old_value_stays(daemon, put, make, cause):
    put("name", value=b"old")
    os.mkdir("in")
    make("in/odd")
    result = daemon.cli("put", "name", "in", check=False)
    assert result.returncode == 2
    assert cause in result.stderr
    assert daemon.cli("get", "name", "-o", "-").stdout == "old"


def test_get_destroys_no_directory_unless_asked(daemon, client):
    client.put(Key("tree"), {"new": b""})
    client.put(Key("file"), b"")
    os.mkdir("out")
    Path("out/mine").write_text("precious")
    for name, target in [("tree", "out"), ("file", "out"), ("tree", "out/mine"), ("tree", "-")]:
        assert daemon.cli("get", name, "-o", target, check=False).returncode == 2
    assert read_tree(Path("out")) == {"mine": (b"precious", False)}

    daemon.cli("get", "tree", "-o", "out", "--replace")
    assert (os.listdir(), os.listdir("out")) == (["out"], ["new"])


def test_get_writes_through_a_pipe_and_a_link(daemon, put):
    put("name", value=b"bytes")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    daemon.cli("get", "name", "-o", "pipe")
    assert os.read(reader, 100) == b"bytes"
    os.close(reader)

    Path("real").touch()
    os.symlink("real", "link")
    daemon.cli("get", "name", "-o", "link")
    assert Path("link").is_symlink()
    assert Path("real").read_bytes() == b"bytes"


def test_a_failed_write_keeps_the_old_file(daemon, client):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    client.put(Key("name"), bytes(3 * 2**20))
    Path("out").write_text("old")
    result = daemon.cli("get", "name", "-o", "out", check=False, preexec_fn=limit_file_size)
    assert result.returncode == 3
    assert "'out': File too large" in result.stderr
    assert read_tree(Path()) == {"out": (b"old", False)}


def test_namespaces_come_from_the_environment(daemon, put):
    put("name", "--namespace", "team", value=b"team's")
    put("name", value=b"mine")
    reading = daemon.environment(KERNCACHE_READ_NAMESPACES="nobody, team")
    writing = daemon.environment(KERNCACHE_NAMESPACE="team")
    assert daemon.cli("get", "name", "-o", "-").stdout == "mine"
    assert daemon.cli("get", "name", "-o", "-", env=reading).stdout == "team's"
    daemon.cli("rm", "name", env=writing)
    assert daemon.cli("get", "name", "-o", "-", env=reading).stdout == "mine"


def test_a_snapshot_returns_only_to_the_same_place_rank_and_device(daemon):
    saved = read_tree(make_tree(Path("cache"), random.Random(1)))
    daemon.cli("snapshot", "save", "tool", "cache", "--rank", "3", "--device", "1")
    shutil.rmtree("cache")

    def restore(*args, **variables):
        environment = daemon.environment(**{"RANK": "3", "LOCAL_RANK": "1"} | variables)
        return daemon.cli("snapshot", "restore", "tool", *args, env=environment, check=False)

    assert restore("elsewhere").returncode == 1
    assert restore("cache", "--config-hash", "other").returncode == 1
    for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        assert restore("cache", **{variable: "2"}).returncode == 1
    assert restore("cache", KERNCACHE_REFRESH="1").returncode == 1
    assert os.listdir() == []

    assert restore("./cache/").returncode == 0
    assert read_tree(Path("cache")) == saved
    assert restore("cache").returncode == 2


def test_snapshots_are_shared_with_python(daemon):
    saved = read_tree(make_tree(Path("cache"), random.Random(2)))
    daemon.cli("snapshot", "save", "tool", "cache", "--config-hash", "v1")
    shutil.rmtree("cache")
    script = "import kerncache\nwith kerncache.snapshot('tool', 'cache', config_hash='v1'): pass"
    subprocess.check_call([sys.executable, "-c", script], env=daemon.environment())
    assert read_tree(Path("cache")) == saved


def test_a_snapshot_refuses_links_and_files(daemon):
    os.mkdir("cache")
    Path("secret").touch()
    os.symlink("../secret", "cache/link")
    for path, cause in [("cache", "'cache/link': it is a link"), ("secret", "Not a directory")]:
        result = daemon.cli("snapshot", "save", "tool", path, check=False)
        assert result.returncode == 2
        assert cause in result.stderr
