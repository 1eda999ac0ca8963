"""rm, gc, pin, verify, export and import."""

import io
import os
import random
import subprocess
import tarfile
from pathlib import Path

import pytest
from support.trees import make_tree, read_tree


def test_rm_removes_exactly_one(daemon, put, names):
    put("name")
    put("name", "--rank", "1")
    put("name2")
    assert daemon.cli("rm", "name", "--dry-run").stdout == "Would remove 1 entry (5 B).\n"
    assert daemon.cli("rm", "name").stdout == "Removed 1 entry (5 B).\n"
    again = daemon.cli("rm", "name", check=False)
    assert again.returncode == 1
    assert "add --rank 1" in again.stderr
    assert names() == ["name", "name2"]


def test_pin_unpin_and_rm_find_an_entry_by_its_name(daemon, put, ask, names):
    put("graph", "--kind", "fx_graph", "--config-hash", "9f2c", "--rank", "3")
    assert ask("pin", "graph")["pinned"]
    assert not ask("unpin", "graph")["pinned"]
    put("graph", "--kind", "aot_autograd")
    for command in ("pin", "unpin", "rm"):
        result = daemon.cli(command, "graph", check=False)
        assert result.returncode == 2
        assert "2 entries have that name" in result.stderr
    daemon.cli("rm", "graph", "--kind", "aot_autograd")
    daemon.cli("rm", "graph")
    assert names() == []


def test_rm_by_filter_spares_pins_and_other_namespaces(daemon, put, ask, names):
    put("loose", "--kind", "cpp")
    put("pinned", "--kind", "cpp", "--pin")
    put("theirs", "--kind", "cpp", "--namespace", "team")
    put("blob")
    assert ask("rm", "--all", "--kind", "cpp", "--dry-run")["entries"] == "1"
    assert len(names()) == 4
    daemon.cli("rm", "--all", "--kind", "cpp")
    assert names() == ["blob", "pinned", "theirs"]
    daemon.cli("rm", "--all", "--kind", "cpp", "--include-pinned", "--all-namespaces")
    assert names() == ["blob"]


def test_gc_removes_what_is_unused_and_unpinned(daemon, put, ask, names):
    put("a")
    put("b")
    assert ask("pin", "a")["pinned"]
    assert ask("gc")["entries"] == "0"
    daemon.cli("gc", "--unused-for", "0")
    assert names() == ["a"]
    daemon.cli("unpin", "a")
    daemon.cli("gc", "--unused-for", "0")
    assert names() == []
    assert daemon.cli("pin", "a", check=False).returncode == 1


def test_verify_names_and_drops_a_damaged_value(daemon, put, names):
    value = random.Random(1).randbytes(500_000)
    put("victim", value=value)
    put("sound")
    assert "all sound" in daemon.cli("verify").stdout

    daemon.restart().stop()
    for path in filter(Path.is_file, daemon.data_dir.rglob("*")):
        if path.stat().st_size < 2**22 and value[9000:9032] in (content := path.read_bytes()):
            path.write_bytes(content.replace(value[9000:9032], bytes(32)))
    result = daemon.start().cli("verify", check=False)
    assert result.returncode == 3
    assert "Damaged: blob 'victim'" in result.stdout
    assert names() == ["sound"]


@pytest.fixture
def archive(daemon, put):
    put("first", value=random.Random(1).randbytes(3000))
    put("second", value=random.Random(2).randbytes(3000))
    daemon.cli("export", "cache.tar.zst")
    daemon.cli("rm", "--all")
    return Path("cache.tar.zst")


def test_an_archive_carries_values_and_their_descriptions(daemon, start_daemon, put, ask):
    tree = make_tree(Path("tree"), random.Random(3))
    daemon.cli("put", "tree", tree, "--rank", "0", "--config-hash", "h", "--namespace", "team")
    put("file", "--config-hash", "h", "--pin", "--cost", "3s", "--lifetime", "1d", "--field", "a=b")
    put("left out")
    assert ask("export", "cache.tar.zst", "--config-hash", "h")["entries"] == "2"
    assert Path("cache.tar.zst").stat().st_mode & 0o777 == 0o600
    assert daemon.counters()["hits"] == 0

    other = start_daemon()
    assert ask("import", "cache.tar.zst", env=other.environment())["entries"] == "2"
    other.cli("get", "tree", "--rank=0", "--config-hash=h", "--namespace=team", "-o", "out")
    assert read_tree(Path("out")) == read_tree(tree)
    before, after = ask("show", "file"), ask("show", "file", env=other.environment())
    for part in ("key", "files", "pinned", "cost", "fields"):
        assert after[part] == before[part]
    assert "expire_time" in after


def test_import_can_check_only_and_can_redirect(daemon, alone, archive, names):
    assert "Would import 2 entries" in alone("import", archive, "--dry-run").stdout
    daemon.cli("import", archive, "--namespace", "team")
    assert names("--namespace", "team") == names() == ["first", "second"]


def test_standard_tools_can_check_an_archive(archive):
    subprocess.check_call(["tar", "--zstd", "-xf", archive])
    report = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], text=True)
    members = ["kerncache-archive", "1.json", "1.data", "2.json", "2.data"]
    assert report.splitlines() == [f"{member}: OK" for member in members]


def test_a_damaged_archive_imports_nothing(daemon, archive, names):
    sound = archive.read_bytes()
    generator = random.Random(4)
    for _ in range(30):
        # A frame's first and last bytes can change without changing what it holds.
        at = generator.randrange(16, len(sound) - 32)
        flipped = sound[:at] + bytes([sound[at] ^ 1 << generator.randrange(8)]) + sound[at + 1 :]
        archive.write_bytes(generator.choice([flipped, sound[:at]]))
        result = daemon.cli("import", archive, check=False)
        assert result.returncode == 2, at
        assert "damaged" in result.stderr
    assert names() == []


@pytest.mark.parametrize(
    ("member", "edit", "cause"),
    [
        ("kerncache-archive", lambda data: b"2\n", "format version '2'"),
        ("2.data", lambda data: data[::-1], "checksums do not match"),
        ("2.data", lambda data: data[1:], "does not fit"),
        ("2.json", lambda data: data.replace(b"second", b"forged"), "checksums do not match"),
        ("2.json", lambda data: data.replace(b'"path":""', b'"path":"../x"'), "relative path"),
        ("1.json", lambda data: None, "out of place"),
        ("SHA256SUMS", lambda data: None, "ends before its checksums"),
    ],
)
def test_an_edited_archive_imports_nothing(daemon, archive, names, member, edit, cause):
    unpacked = io.BytesIO(subprocess.check_output(["zstd", "-dc", archive]))
    with tarfile.open(fileobj=unpacked) as original, tarfile.open("edited.tar", "w") as edited:
        for info in original:
            data = original.extractfile(info).read()
            if info.name != member or (data := edit(data)) is not None:
                info.size = len(data)
                edited.addfile(info, io.BytesIO(data))
    result = daemon.cli("import", "edited.tar", check=False)
    assert result.returncode == 2
    assert cause in result.stderr
    assert names() == []


def test_a_failed_export_keeps_the_old_archive(alone, archive):
    before = sorted(os.listdir()), archive.read_bytes()
    assert alone("export", archive).returncode == 3
    assert (sorted(os.listdir()), archive.read_bytes()) == before
