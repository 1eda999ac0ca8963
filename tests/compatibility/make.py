"""Writes the fixtures with the programs in KERNCACHE_BIN_DIR. See README.md."""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from compatibility.contents import DELETED, PRIVATE, SAMPLES, UNSENT
from google.protobuf import json_format
from kerncache.v1 import cache_pb2 as pb
from kerncache.v1 import tuner_pb2
from server.tuner.conftest import ScriptedDaemon
from support.bucket import SeaweedFs, node_options
from support.calls import get
from support.daemon import BIN_DIR, Daemon, wait_until


def fill(node):
    cache = node.stub("Cache")
    for sample in SAMPLES:
        if sample.header.get("max_variants"):
            for file in reversed(sample.files):
                uploads = node.counters()["remote_uploads"]
                cache.Put(sample.messages([file]))
                await_upload(node, uploads)
        else:
            uploads = node.counters()["remote_uploads"]
            cache.Put(sample.messages())
            await_upload(node, uploads)
        get(cache, sample.key)


def await_upload(node, before):
    wait_until(lambda: node.counters()["remote_uploads"] > before, "the upload")


def write_entries(out, scratch, store):
    bucket = store.new_bucket()
    with Daemon(**node_options(scratch, store.endpoint, bucket)) as node:
        fill(node)
        node.cli("export", out / "archive.tar.zst")
        for name in store.objects(bucket, "caches/a/v1/team/"):
            (path := out / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(store.read(bucket, name))
        store.kill()
        node.stub("Cache").Put(DELETED.messages())

        # The restart moves all of that into tables. The rest stays in the write-ahead log.
        cache = node.restart().stub("Cache")
        cache.Delete(pb.DeleteRequest(key=DELETED.key))
        for sample in (UNSENT, PRIVATE):
            cache.Put(sample.messages())
        entries = [
            json_format.MessageToDict(cache.Describe(pb.DescribeRequest(key=sample.key)))
            for sample in (*SAMPLES, UNSENT, PRIVATE)
        ]
        (out / "entries.json").write_text(json.dumps(entries, indent=1, sort_keys=True) + "\n")
        node.kill()
        for diary in node.data_dir.glob("db/LOG*"):
            diary.unlink()
        with tarfile.open(out / "data.tar.gz", "w:gz") as archive:
            archive.add(node.data_dir, "data")


def write_plan(out):
    """The GPU is scripted, and the compiler is real."""
    daemon = ScriptedDaemon()
    shutil.copy(BIN_DIR / "kerncache-nvrtc", daemon.root)
    problem = {"dtype": "BF16", "matmul": {"m": 128, "n": 256, "k": 4096}}
    config = {"family": "WGMMA", "block_m": 128, "block_n": 128, "block_k": 64, "split_k": 2}
    with daemon:
        *_, last = daemon.stub("Tuner").Tune(
            tuner_pb2.TuneRequest(problem=problem, configs=[config])
        )
    (out / "tune_result.pb").write_bytes(last.result.SerializeToString())
    for step in last.result.plan.steps:
        step.ClearField("cubin")
    (out / "plan.json").write_text(json_format.MessageToJson(last.result.plan, indent=1) + "\n")


def main(out):
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        store = SeaweedFs(Path(scratch))
        try:
            store.start()
            write_entries(out, Path(scratch), store)
        finally:
            store.kill()
    write_plan(out)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
