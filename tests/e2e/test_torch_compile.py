"""Real torch.compile workers, each with empty local directories."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

import pytest
from kerncache.v1 import admin_pb2
from support.daemon import BIN_DIR, wait_until
from support.workers import PROBE, copy_entries, through_kerncache

NO_PROBES = {"TORCHINDUCTOR_VEC_ISA_OK": 1}
SUMMARY = re.compile(
    r"(\d+) hits?, (\d+) miss(?:es)?, (\d+) waits? \(.* s\), (.*) s of compiling saved"
)


def differences(daemon, kind):
    """The fields that the daemon blames for its latest miss of a kind."""
    misses = daemon.stub("Admin").ExplainMisses(admin_pb2.ExplainMissesRequest(limit=200)).misses
    miss = next(miss for miss in misses if miss.key.kind == kind)
    return {difference.field for difference in miss.differences}


@pytest.mark.every_release
def test_a_warm_start_after_a_restart_compiles_nothing(first_start, workers):
    cold, daemon = first_start.outcome, first_start.daemon.restart()
    assert cold.work["graph_compile"] == 1
    assert cold.work["compiler"] > 0

    earlier_hits = daemon.counters()["hits"]
    run = [BIN_DIR / "kerncache", "run", "--"]
    env = {"KERNCACHE_ENDPOINT": daemon.endpoint, "RANK": 5, "WORLD_SIZE": 8}
    warm = workers.run("worker.py", env=env, prefix=run)
    assert warm.report["fxgraph_cache_hit"] == warm.report["autograd_cache_hit"] == 1
    assert warm.report["error"] == cold.report["error"]
    assert warm.work == {}
    (summary,) = warm.messages
    hits, misses, waits, saved = map(float, SUMMARY.fullmatch(summary).groups())
    assert (hits, misses, waits) == (daemon.counters()["hits"] - earlier_hits, 0, 0)
    assert saved > 0


def test_graphs_are_stored_as_bare_pickles(first_start):
    client = first_start.daemon.client()
    for kind in ("fx_graph", "aot_autograd"):
        (key,) = client.list_keys(kind=kind)
        (content,) = client.get_files(key).values()
        assert key.rank is None
        assert content.startswith(b"\x80")


def test_a_stopped_or_frozen_daemon_costs_one_warning(daemon, workers):
    env = through_kerncache(daemon) | {"KERNCACHE_TIMEOUT": "1", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    for outage in (daemon.freeze, daemon.kill):
        outage()
        outcome = workers.run("small.py", "--objects", env=env)
        assert outcome.work["graph_compile"] == 1
        assert sum(message.endswith("compiling locally") for message in outcome.messages) == 1


def test_workers_that_start_together_compile_once(node, workers):
    started = [workers.start("small.py", "--gemm", env=through_kerncache(node)) for _ in range(3)]
    outcomes = [worker.finish() for worker in started]
    (maker,) = [outcome for outcome in outcomes if "graph_compile" in outcome.work]
    assert maker.work["gemm_timing"] > 1
    assert not any(
        outcome.work.keys() & {"compiler", "gemm_timing"}
        for outcome in outcomes
        if outcome is not maker
    )
    assert any("waiting for fx_graph" in outcome.stderr for outcome in outcomes)

    # Without the graph, a worker makes it from the same timings and the same code.
    node.cli("rm", "--all", "--kind", "fx_graph")
    again = workers.run("small.py", "--gemm", env=through_kerncache(node))
    assert again.work == {"graph_compile": 1}
    assert again.events["winners"] == maker.events["winners"]


def test_workers_that_bundle_their_graphs_compile_once(daemon, workers):
    env = through_kerncache(daemon) | NO_PROBES
    started = [workers.start("bundling.py", env=env) for _ in range(2)]
    assert sum(worker.finish().work.get("graph_compile", 0) for worker in started) == 3
    assert list(daemon.client().list_keys(kind="fx_graph")) == []


def test_a_waiter_takes_over_from_a_killed_worker(node, workers):
    def graph_leases():
        return [lease for lease in node.leases() if lease.key.kind == "fx_graph" and lease.waiters]

    started = [workers.start("small.py", "--kernel", env=through_kerncache(node)) for _ in "ab"]
    (lease,) = wait_until(graph_leases, "one worker to wait for the other", timeout=300)
    holder, waiter = sorted(
        started, key=lambda w: f"pid {w.process.pid} " not in lease.holder.process
    )
    holder.kill()
    assert waiter.finish().work["graph_compile"] == 1
    assert node.counters("fx_graph")["puts"] == 1


def test_variants_of_one_graph_do_not_overwrite_each_other(node, workers):
    def run_both():
        sizes, env = (100, 100_000), through_kerncache(node)
        started = [
            workers.start("small.py", "--kernel", "--dynamic", "--size", n, env=env) for n in sizes
        ]
        return [worker.finish() for worker in started]

    assert [outcome.work["graph_compile"] for outcome in run_both()] == [1, 1]
    (key,) = node.client().list_keys(kind="fx_graph")
    assert len(node.client().get_files(key)) == 2
    for outcome in run_both():
        assert outcome.work == {}
        assert outcome.report["autograd_cache_hit"] == 1


@pytest.fixture(scope="module")
def small_start(once_per_run):
    def start_with_objects(daemon, workers, directory):
        workers.run("small.py", "--objects", env=through_kerncache(daemon) | NO_PROBES)

    return once_per_run(start_with_objects)


@pytest.fixture
def filled(daemon, small_start):
    """A daemon with small.py's graph, a C++ object and a probe."""
    copy_entries(small_start.daemon.client(), daemon.client())
    assert len(list(daemon.client().list_keys(kind="cpp"))) == 2
    return daemon


def test_another_layout_dtype_or_compiler_misses_and_says_why(filled, workers, tmp_path):
    env = through_kerncache(filled) | NO_PROBES
    for change in (["--strided"], ["--dtype", "float64"]):
        assert workers.run("small.py", *change, env=env).work["graph_compile"] == 1
        assert "input.0" in differences(filled, "fx_graph")

    # Under the same name, so that Inductor's own keys stay as they are.
    compiler = tmp_path / "bin/g++"
    compiler.parent.mkdir()
    compiler.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo g++ 99\nexec {shutil.which("g++")} "$@"'
    )
    compiler.chmod(0o755)
    hits = filled.counters()["hits"]
    workers.run(
        "small.py", "--objects", env=env | {"PATH": f"{compiler.parent}:{os.environ['PATH']}"}
    )
    assert filled.counters()["hits"] == hits
    assert "compiler" in differences(filled, "fx_graph")


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs a CPU with AVX2")
def test_workers_with_different_instruction_sets_share_no_code(filled, workers):
    lesser = "avx2" if "avx512" in Path("/proc/cpuinfo").read_text() else "default"
    env = through_kerncache(filled) | NO_PROBES | {"ATEN_CPU_CAPABILITY": lesser}
    assert workers.run("small.py", "--objects", env=env).work["graph_compile"] == 1
    assert filled.counters()["hits"] == 0


def test_the_same_packages_under_another_path_hit(filled, workers, tmp_path):
    installed = Path(importlib.util.find_spec("torch").origin).parents[1]
    (tmp_path / "site").mkdir()
    for package in ("torch", "nvidia"):
        (tmp_path / "site" / package).symlink_to(installed / package)
    path = f"{PROBE}:{tmp_path / 'site'}"
    env = through_kerncache(filled) | NO_PROBES | {"PYTHONPATH": path}
    outcome = workers.run("small.py", "--objects", env=env)
    assert outcome.report["torch"].startswith(str(tmp_path))
    assert outcome.work == {}


def test_why_names_the_first_ops_that_an_edit_changed(start_daemon, small_start, workers):
    """The only graph is in a namespace that the job reads, and not in its own."""
    daemon = start_daemon(config='namespaces.team = {readers = ["*"], writers = ["*"]}')
    copy_entries(small_start.daemon.client(), daemon.client(namespace="team"))
    env = through_kerncache(daemon) | NO_PROBES | {"KERNCACHE_READ_NAMESPACES": "team"}
    workers.run("small.py", "--transpose", env=env)
    assert re.search(
        r"ops: wanted 't\(input\).*stored 'matmul\(input,input\)", daemon.cli("why").stdout
    )


def test_enable_then_fork_a_data_loader(node, workers):
    env = {"KERNCACHE_ENDPOINT": node.endpoint, "TORCH_COMPILE_JOB_ID": "job"}
    outcome = workers.run("small.py", "--enable", "--loader", env=env)
    assert len(outcome.messages) == 1
    assert node.counters("fx_graph")["puts"] == 2  # One before the forks and one after them.
    assert [key.rank for key in node.client().list_keys(kind="pgo")] == [0]
