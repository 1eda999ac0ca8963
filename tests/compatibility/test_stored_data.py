"""This build reads the data directory, the archive and the bucket of release 0.1.0."""

import json
import subprocess

import pytest
from compatibility.contents import DELETED, PRIVATE, RELEASE, SAMPLES, UNSENT
from google.protobuf import json_format
from kerncache.v1 import cache_pb2 as pb
from support.bucket import node_options
from support.calls import get, names
from support.daemon import wait_until

IN_DATA_DIRECTORY = [*SAMPLES, UNSENT, PRIVATE]
DESCRIBED = [
    json_format.ParseDict(entry, pb.Entry())
    for entry in json.loads((RELEASE / "entries.json").read_text())
]


def assert_whole(cache, samples, same, pins=True):
    """Checks each sample, and that the fields in `same` are as the release had them."""
    for sample, released in zip(samples, DESCRIBED, strict=False):
        replies = list(cache.Get(pb.GetRequest(key=sample.key, peek=True)))
        entry, given = replies[0].entry, pb.PutHeader(**sample.header)
        data = b"".join(chunk.data for reply in replies for chunk in reply.chunks)
        assert data == b"".join(data for _, _, data in sample.files)
        assert [(file.path, pb.File.Type.Name(file.type), file.size) for file in entry.files] == [
            (path, kind, len(data)) for path, kind, data in sample.files
        ]
        assert (entry.key, entry.cost, entry.fields) == (sample.key, given.cost, given.fields)
        assert (entry.pinned, entry.HasField("expire_time")) == (
            given.pinned and pins,
            given.HasField("lifetime"),
        )
        # A copy is given the lifetime that is left, and takes a moment to arrive.
        assert abs(entry.expire_time.seconds - released.expire_time.seconds) < 3600
        assert {name: getattr(entry, name) for name in same} == {
            name: getattr(released, name) for name in same
        }


@pytest.fixture
def upgraded(start_daemon, tmp_path):
    """Starts a daemon on the released data directory."""
    subprocess.check_call(["tar", "--no-same-owner", "-xf", RELEASE / "data.tar.gz"], cwd=tmp_path)
    return lambda **options: start_daemon("--data-dir", tmp_path / "data", **options)


def test_the_data_directory_opens_whole(upgraded):
    daemon = upgraded()
    same = ["checksum", "create_time", "expire_time", "hits", "stored_size", "use_time", "writer"]
    for _ in range(2):
        cache = daemon.stub("Cache")
        assert sorted(names(cache)) == sorted(sample.key.name for sample in IN_DATA_DIRECTORY)
        assert_whole(cache, IN_DATA_DIRECTORY, same)
        assert get(cache, DELETED.key) is None
        daemon.cli("verify")
        daemon.kill()
        daemon.start()


def test_the_data_directory_is_migrated_and_then_keeps_deletions_through_damage(upgraded, tmp_path):
    daemon, data = upgraded(), tmp_path / "data"
    assert (data / "FORMAT").read_text() == "kerncache 2\n" * 2
    daemon.stub("Cache").Delete(pb.DeleteRequest(key=PRIVATE.key))
    daemon.kill()
    max((data / "db").glob("*.log")).write_bytes(b"")
    cache = daemon.start().stub("Cache")
    assert get(cache, PRIVATE.key) is None
    assert_whole(cache, SAMPLES, ["checksum"])


def test_new_values_join_the_released_ones(upgraded):
    daemon, variants = upgraded(), SAMPLES[-1]
    daemon.stub("Cache").Put(variants.messages([("newest", "REGULAR", b"4" * 5000)]))
    cache = daemon.restart().stub("Cache")
    kept = [(path, data) for path, _, data in variants.files[:2]]
    assert list(get(cache, variants.key).items()) == [("newest", b"4" * 5000), *kept]
    assert_whole(cache, SAMPLES[:-1], ["checksum"])


def test_the_archive_imports_whole(daemon):
    daemon.cli("import", RELEASE / "archive.tar.zst")
    assert len(names(daemon.stub("Cache"))) == len(SAMPLES)
    assert_whole(daemon.stub("Cache"), SAMPLES, [])


@pytest.mark.parametrize("how", ["get", "prefetch"])
def test_the_bucket_is_read_whole(start_daemon, store, tmp_path, how):
    bucket = store.new_bucket()
    for path in (RELEASE / "bucket").rglob("*"):
        if path.is_file():
            store.write(bucket, path.relative_to(RELEASE / "bucket"), path.read_bytes())
    node = start_daemon(**node_options(tmp_path, store.endpoint, bucket))
    cache = node.stub("Cache")
    if how == "prefetch":
        node.cli("prefetch", "--namespace", "team")
    else:
        assert None not in [get(cache, sample.key) for sample in SAMPLES]
    assert len(names(cache)) == len(SAMPLES)
    assert_whole(cache, SAMPLES, ["writer"], pins=False)  # A pin is for one node.
    assert not node.counters()["remote_rejected"]


def test_an_upload_that_the_release_still_owed_is_made(upgraded, start_daemon, store, tmp_path):
    options = node_options(tmp_path, store.endpoint, store.new_bucket())
    node = upgraded(**options)
    wait_until(lambda: node.counters()["remote_uploads"], "the upload")
    assert get(start_daemon(**options).stub("Cache"), UNSENT.key) == b"late"
