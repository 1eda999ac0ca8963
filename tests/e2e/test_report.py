"""`kerncache report` leads with the true cause of a real job's slow start."""

import importlib.metadata
import json
import os
import re
import time

import pytest
from kerncache import Key
from support.daemon import BIN_DIR, Daemon, wait_until
from support.workers import WORKLOADS, Workers

pytestmark = pytest.mark.xdist_group("report")

FORWARD = 1 + (WORKLOADS / "reported.py").read_text().splitlines().index("    @decorated")
IN_THE_MODEL = re.compile(rf"   In Tower, (.*/)?reported\.py:{FORWARD}")


class Node:
    def __init__(self, daemon, workers):
        self.daemon, self.workers = daemon, workers

    def start(self, *args, label="job", flags=(), env=None, **options):
        prefix = [BIN_DIR / "kerncache", "run", "--label", label, *flags, "--"]
        env = {"KERNCACHE_ENDPOINT": self.daemon.endpoint, "TORCHINDUCTOR_VEC_ISA_OK": 1} | (
            env or {}
        )
        return self.workers.start("reported.py", *args, prefix=prefix, env=env, **options)

    def run(self, *args, **options):
        self.start(*args, **options).finish()

    def cause(self, label="job"):
        """The first one's three lines, which follow only the run's figures."""
        figures, causes, *_ = self.daemon.cli("report", "--label", label).stdout.split("\n\n")
        assert len(figures.splitlines()) <= 3
        return causes.splitlines()[:3]


@pytest.fixture(scope="module")
def warm(tmp_path_factory, worker_environment):
    """The label "job" has had a cold run and a warm one."""
    with Daemon() as daemon, Workers(tmp_path_factory.mktemp("w"), **worker_environment) as workers:
        node = Node(daemon, workers)
        node.run()
        assert node.cause()[0].startswith("1. never stored: this is the label's first run here")
        node.run(flags=["--require-warm"])
        assert node.cause() == ["It compiled nothing that kerncache saw."]
        yield node


@pytest.mark.every_release
@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["--edited"], {}, "the model was edited: addmm → mm"),
        (["--batch", 16], {}, r"other inputs: input\.\d float32 \[4, 8\] → float32 \[16, 8\]"),
        ([], {"TORCHINDUCTOR_SHAPE_PADDING": 0}, "inductor.shape_padding True → False"),
        (["--custom-pass"], {}, r"cannot be cached: its post grad custom pass has no uuid\(\)"),
    ],
    ids=["edit", "batch size", "setting", "bypass"],
)
def test_a_change_to_the_job(warm, args, env, cause):
    warm.run(*args, env=env)
    summary, place, remedy = warm.cause()
    assert re.fullmatch(rf"1\. {cause}: 1 graph, [\d.]+ m?s", summary)
    assert IN_THE_MODEL.fullmatch(place)
    assert warm.daemon.cli("why").stdout.splitlines()[1:4] == [summary, place, remedy]
    [run] = json.loads(warm.daemon.cli("runs", "--limit", 1, "--json").stdout)["runs"]
    assert run["has_compiled"]
    assert (int(run["bypasses"]) > 0) == (args == ["--custom-pass"])


@pytest.mark.every_release
def test_an_upgrade_after_other_jobs_have_used_the_new_torch(warm):
    """OTHER_PYTHON may have another release of torch. Otherwise this one pretends to be two."""
    if python := os.getenv("OTHER_PYTHON"):
        warm.run("--batch=9", label="upgraded", python=python)
    else:
        warm.run("--batch=9", "--pretend-release=2.1.0", label="upgraded")
    # The label "job" has used this release for a graph that differs only in its batch size.
    warm.run("--batch=9", label="upgraded")
    summary, place, _ = warm.cause("upgraded")
    release = re.escape(importlib.metadata.version("torch"))
    assert re.fullmatch(rf"1\. torch 2\.\S+ → {release}\S*: 1 graph, .*", summary)
    assert IN_THE_MODEL.fullmatch(place)


def test_eviction(start_daemon, workers):
    node = Node(start_daemon("--max-size", "4M"), workers)
    node.run(flags=["--skip-tracing"])
    client = node.daemon.client()
    for number in range(40):
        client.put(Key(str(number)), os.urandom(1 << 18), cost=3600)
    node.run(flags=["--skip-tracing"])
    summary, place, remedy = node.cause()
    assert summary.startswith("1. evicted to make room: 1 graph")
    assert IN_THE_MODEL.fullmatch(place)
    assert "kerncache pin" in remedy
    assert [key.name.partition("/")[0] for key in client.list_keys(kind="frame")] == ["Tower"]


def test_a_long_wait_for_another_jobs_worker(warm, tmp_path):
    (hold := tmp_path / "hold").touch()
    maker = warm.start("--batch=33", label="maker", env={"PROBE_HOLD": hold})
    wait_until(warm.daemon.leases, "the maker's lease", timeout=300)
    started, waiter = time.monotonic(), warm.start("--batch=33", label="waiter")
    wait_until(lambda: any(each.waiters for each in warm.daemon.leases()), "the wait", timeout=300)
    time.sleep(time.monotonic() - started)  # So the wait is longer than all that came before it.
    hold.unlink()
    maker.finish(), waiter.finish()
    summary, place, _ = warm.cause("waiter")
    assert summary.startswith(f"1. waited for pid {maker.process.pid} on ")
    assert IN_THE_MODEL.fullmatch(place)


def test_a_local_graph_from_before_kerncache(warm, tmp_path):
    stock = {"TORCHINDUCTOR_VEC_ISA_OK": 1}
    warm.workers.run("reported.py", "--batch=7", env=stock, directory=tmp_path)
    warm.run("--batch=7", label="adopted", directory=tmp_path)
    summary, _, remedy = warm.cause("adopted")
    assert "in the local directory before kerncache was used" in summary
    assert "--refresh" in remedy


@pytest.mark.parametrize("folder", [".", "include"])
def test_a_changed_header_in_the_jobs_children(daemon, tmp_path, folder):
    (header := tmp_path / folder / "size.h").parent.mkdir(exist_ok=True)
    for name in "ab":
        (tmp_path / f"{name}.cc").write_text(f'#include "size.h"\nint {name} = SIZE;\n')
    build = f"for name in a b; do {BIN_DIR}/kerncache cc g++ -Iinclude -c $name.cc; done"

    def run(size):
        header.write_text(f"#define SIZE {size}\n")
        os.utime(header, (1e9 + size, 1e9 + size))
        command = ["run", "--label", "job", "--require-warm", "--", "sh", "-c", build]
        return daemon.cli(*command, cwd=tmp_path, check=False)

    assert [run(size).returncode for size in (1, 1)] == [1, 0]
    failure = run(2)
    summary, place, _ = Node(daemon, None).cause()
    assert re.fullmatch(r"1\. .*size\.h.* (was edited|differs|has changed): 2 objects, .*", summary)
    assert place in ("   In a.cc", "   In b.cc")
    assert failure.returncode == 1
    assert summary in failure.stderr
