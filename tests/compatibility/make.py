"""Writes the fixtures with the programs in KERNCACHE_BIN_DIR. See README.md."""

import json
import shlex
import shutil
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from compatibility.contents import DELETED, LABEL, LABELLED, MISSED, PRIVATE, SAMPLES, UNSENT
from google.protobuf import json_format
from kerncache.v1 import cache_pb2 as pb
from kerncache.v1 import tuner_pb2
from server.tuner.conftest import ScriptedDaemon
from support.bucket import SeaweedFs, node_options
from support.calls import free_address, get
from support.daemon import BIN_DIR, Daemon, wait_until

# Runs record their host and directory.
ANOTHER_HOST = {"LD_PRELOAD": str(BIN_DIR / "libother_host.so"), "FAKE_HOST": "node1"}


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


def run_job(node, metrics):
    names = [*(sample.key.name for sample in LABELLED), MISSED]
    get_one = [str(BIN_DIR / "kerncache"), "get", "--namespace", "team", "-o", "-"]
    script = "".join(f"{shlex.join([*get_one, name])} >/dev/null; " for name in names) + "true"
    environment = node.environment(**ANOTHER_HOST)
    node.cli("run", "--label", LABEL, "--", "sh", "-c", script, env=environment, cwd="/")
    node.cli("ls", "--label", LABEL)  # Writes the label's list.
    wait_until(lambda: has_no_upload_queued(metrics), "the list's upload")


def has_no_upload_queued(metrics):
    with urllib.request.urlopen(f"http://{metrics}/metrics", timeout=30) as page:
        return b"\nkerncache_remote_queued 0\n" in page.read()


def write_activity(out, node):
    """Call just before the daemon stops, which saves all of this."""
    activity = {
        "counters": node.counters(),
        "runs": json.loads(node.cli("runs", "--json").stdout)["runs"],
        "misses": json.loads(node.cli("why", "--json").stdout)["misses"],
    }
    (out / "activity.json").write_text(json.dumps(activity, indent=1, sort_keys=True) + "\n")


def await_upload(node, before):
    wait_until(lambda: node.counters()["remote_uploads"] > before, "the upload")


def write_entries(out, scratch, store):
    bucket = store.new_bucket()
    options, metrics = node_options(scratch, store.endpoint, bucket), free_address()
    with Daemon("--metrics-listen", metrics, **options) as node:
        fill(node)
        run_job(node, metrics)
        node.cli("export", out / "archive.tar.zst")
        for name in store.objects(bucket, "caches/a/v1/team/"):
            (path := out / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(store.read(bucket, name))
        store.kill()
        node.stub("Cache").Put(DELETED.messages())
        write_activity(out, node)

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
        for log in node.data_dir.glob("db/LOG*"):
            log.unlink()
        with tarfile.open(out / "data.tar.gz", "w:gz") as archive:
            archive.add(node.data_dir, "data")


def write_plan(out, prefix, **sizes):
    """The GPU is scripted, and the compiler is real."""
    daemon = ScriptedDaemon()
    shutil.copy(BIN_DIR / "kerncache-nvrtc", daemon.root)
    problem = {"dtype": "BF16", "matmul": {"n": 256, "k": 4096, **sizes}}
    config = {"family": "WGMMA", "block_m": 128, "block_n": 128, "block_k": 64, "split_k": 2}
    with daemon:
        *_, last = daemon.stub("Tuner").Tune(
            tuner_pb2.TuneRequest(problem=problem, configs=[config])
        )
    (out / f"{prefix}tune_result.pb").write_bytes(last.result.SerializeToString())
    for step in last.result.plan.steps:
        step.ClearField("cubin")
    text = json_format.MessageToJson(last.result.plan, indent=1)
    (out / f"{prefix}plan.json").write_text(text + "\n")


def main(out):
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        store = SeaweedFs(Path(scratch))
        try:
            store.start()
            write_entries(out, Path(scratch), store)
        finally:
            store.kill()
    write_plan(out, "", m=128)
    write_plan(out, "range_", least_m=257, m=1024)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
