"""This build reads the data directory, the archive and the bucket of each stored format."""

import json
import subprocess
from collections import Counter

import pytest
from compatibility.contents import (
    DELETED,
    FORMAT_1,
    FORMAT_2,
    LABEL,
    LABELLED,
    MISSED,
    PRIVATE,
    SAMPLES,
    UNSENT,
)
from google.protobuf import json_format
from kerncache.v1 import cache_pb2 as pb
from support.bucket import node_options
from support.calls import get, names
from support.daemon import wait_until

IN_DATA_DIRECTORY = [*SAMPLES, UNSENT, PRIVATE]
LABELLED_NAMES = sorted(sample.key.name for sample in LABELLED)


@pytest.fixture(params=[FORMAT_1, FORMAT_2], ids=lambda folder: folder.name)
def stored(request):
    return request.param


def assert_labels(stored, cache):
    assert sorted(names(cache, label=LABEL)) == ([] if stored == FORMAT_1 else LABELLED_NAMES)


def assert_whole(stored, cache, samples, same, pins=True):
    """Checks each sample, and that the fields in `same` are as its writer described them."""
    described = json.loads((stored / "entries.json").read_text())
    for sample, description in zip(samples, described, strict=False):
        released = json_format.ParseDict(description, pb.Entry())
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
def upgraded(stored, start_daemon, tmp_path):
    """Starts a daemon on the stored data directory."""
    subprocess.check_call(["tar", "--no-same-owner", "-xf", stored / "data.tar.gz"], cwd=tmp_path)
    return lambda **options: start_daemon("--data-dir", tmp_path / "data", **options)


def test_the_data_directory_opens_whole(stored, upgraded):
    daemon = upgraded()
    same = ["checksum", "create_time", "expire_time", "hits", "stored_size", "use_time", "writer"]
    for _ in range(2):
        cache = daemon.stub("Cache")
        assert sorted(names(cache)) == sorted(sample.key.name for sample in IN_DATA_DIRECTORY)
        assert_whole(stored, cache, IN_DATA_DIRECTORY, same)
        assert_labels(stored, cache)
        assert get(cache, DELETED.key) is None
        daemon.cli("verify")
        daemon.kill()
        daemon.start()


def test_the_data_directory_has_the_current_format_and_keeps_deletions_through_damage(
    stored, upgraded, tmp_path
):
    daemon, data = upgraded(), tmp_path / "data"
    assert (data / "FORMAT").read_text() == "kerncache 2\n" * 2
    daemon.stub("Cache").Delete(pb.DeleteRequest(key=PRIVATE.key))
    daemon.kill()
    max((data / "db").glob("*.log")).write_bytes(b"")
    cache = daemon.start().stub("Cache")
    assert get(cache, PRIVATE.key) is None
    assert_whole(stored, cache, SAMPLES, ["checksum"])


@pytest.mark.parametrize("stored", [FORMAT_2], ids=lambda folder: folder.name)
def test_runs_misses_and_counters_are_kept(stored, upgraded):
    daemon, activity = upgraded(), json.loads((stored / "activity.json").read_text())
    [run] = json.loads(daemon.cli("runs", "--json").stdout)["runs"]
    assert (run["label"], int(run["hits"]), int(run["misses"])) == (LABEL, len(LABELLED), 1)
    assert activity["runs"][0].items() <= run.items()
    [miss] = json.loads(daemon.cli("why", "--run", run["id"], "--json").stdout)["misses"]
    assert miss["key"]["name"] == MISSED
    assert activity["misses"][0].items() <= miss.items()
    # The writer went on counting after it had described these.
    assert not Counter(activity["counters"]) - daemon.counters()


def test_new_values_join_the_released_ones(stored, upgraded):
    daemon, variants = upgraded(), SAMPLES[-1]
    daemon.stub("Cache").Put(variants.messages([("newest", "REGULAR", b"4" * 5000)]))
    cache = daemon.restart().stub("Cache")
    kept = [(path, data) for path, _, data in variants.files[:2]]
    assert list(get(cache, variants.key).items()) == [("newest", b"4" * 5000), *kept]
    assert_whole(stored, cache, SAMPLES[:-1], ["checksum"])


def test_the_archive_imports_whole(stored, daemon):
    daemon.cli("import", stored / "archive.tar.zst")
    assert len(names(daemon.stub("Cache"))) == len(SAMPLES)
    assert_whole(stored, daemon.stub("Cache"), SAMPLES, [])
    assert_labels(stored, daemon.stub("Cache"))


@pytest.mark.parametrize("how", ["get", "prefetch"])
def test_the_bucket_is_read_whole(stored, start_daemon, store, tmp_path, how):
    bucket = store.new_bucket()
    for path in (stored / "bucket").rglob("*"):
        if path.is_file():
            store.write(bucket, path.relative_to(stored / "bucket"), path.read_bytes())
    node = start_daemon(**node_options(tmp_path, store.endpoint, bucket))
    cache = node.stub("Cache")
    if how == "prefetch":
        node.cli("prefetch", "--namespace", "team")
    else:
        assert None not in [get(cache, sample.key) for sample in SAMPLES]
    assert len(names(cache)) == len(SAMPLES)
    assert_whole(stored, cache, SAMPLES, ["writer"], pins=False)  # A pin is for one node.
    if how == "prefetch":
        assert_labels(stored, cache)
    assert not node.counters()["remote_rejected"]


def test_an_upload_that_the_release_still_owed_is_made(upgraded, start_daemon, store, tmp_path):
    options = node_options(tmp_path, store.endpoint, store.new_bucket())
    node = upgraded(**options)
    wait_until(lambda: node.counters()["remote_uploads"], "the upload")
    assert get(start_daemon(**options).stub("Cache"), UNSENT.key) == b"late"
