"""A stored digest is used only for files that cannot have changed."""

import os

import pytest
from kerncache._session import Session, digests


@pytest.fixture
def package(daemon, monkeypatch, tmp_path):
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setattr(digests, "session", Session())
    monkeypatch.setattr(digests, "_MIN_AGE", 0)
    (tmp_path / "__pycache__").mkdir()
    (tmp_path / "a.py").write_text("a")
    return tmp_path


def recall(package, meanwhile=lambda: None):
    """Returns the digest, and whether the files were read."""
    reads = []

    def compute():
        reads.append(b"".join(path.read_bytes() for path in sorted(package.glob("*.py"))))
        meanwhile()
        return reads[0]

    return digests.recall("package", lambda: digests.files_of_package(package), compute), any(reads)


def rewrite_as_if_untouched(path, text):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # The file system's clock has ticks.
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_each_change_is_noticed_and_bytecode_is_not(daemon, package):
    assert [recall(package), recall(package)] == [(b"a", True), (b"a", False)]
    (package / "__pycache__/a.pyc").touch()
    assert recall(package) == (b"a", False)
    rewrite_as_if_untouched(package / "a.py", "b")
    assert recall(package) == (b"b", True)
    (package / "c.py").write_text("c")
    assert recall(package) == (b"bc", True)
    assert daemon.counters()["hits"] == daemon.counters()["misses"] == 0


def test_a_file_that_changes_while_it_is_read_leaves_no_digest(client, package):
    recall(package, lambda: rewrite_as_if_untouched(package / "a.py", "b"))
    assert list(client.list_keys()) == []


def test_a_new_file_is_always_read(client, package, monkeypatch):
    monkeypatch.setattr(digests, "_MIN_AGE", 3600 * 10**9)
    assert [recall(package), recall(package)] == [(b"a", True)] * 2
    assert list(client.list_keys()) == []


def test_a_chosen_time_proves_nothing_beyond_one_mount(package, monkeypatch):
    monkeypatch.setattr(digests, "stamp_of", lambda path: digests.Stamp(1, 1, 10**9, True, 1))

    def is_read(mount):
        monkeypatch.setattr(digests, "_name_mount", lambda path: mount)
        return recall(package)[1]

    assert list(map(is_read, ["a", "a", "b", None, None])) == [True, False, True, True, True]


def test_a_mount_has_one_name_and_no_other_has_it(package):
    if not (name := digests._name_mount(str(package))):
        pytest.skip("needs Linux 6.8")
    assert digests._name_mount(str(package / "a.py")) == name != digests._name_mount("/proc")
    assert digests._name_mount(str(package / "absent")) is None


@pytest.mark.parametrize("variable", ["KERNCACHE_REFRESH", "KERNCACHE_CHECK"])
def test_a_job_that_makes_everything_again_reads_the_files(package, monkeypatch, variable):
    recall(package)
    monkeypatch.setenv(variable, "1")
    assert recall(package) == (b"a", True)
