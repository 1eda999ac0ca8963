"""Real torch.compile workers, each with empty local directories."""

import os
import re
import shutil
from pathlib import Path

import pytest
from kerncache.v1 import admin_pb2
from support.daemon import BIN_DIR, wait_until
from support.workers import through_kerncache

SUMMARY = re.compile(
    r"(\d+) hits?, (\d+) miss(?:es)?, (\d+) waits? \(.* s\), (.*) s of compiling saved"
)


def differences(daemon, kind):
    """The fields that the daemon blames for its latest miss of a kind."""
    misses = daemon.stub("Admin").ExplainMisses(admin_pb2.ExplainMissesRequest(limit=200)).misses
    miss = next(miss for miss in misses if miss.key.kind == kind)
    return {difference.field for difference in miss.differences}


def test_a_warm_start_after_a_restart_compiles_nothing(first_start, workers):
    cold, daemon = first_start.outcome, first_start.daemon.restart()
    assert cold.work["graph_compile"] == 1
    assert cold.work["compiler"] > 0

    run = [BIN_DIR / "kerncache", "run", "--"]
    warm = workers.run("worker.py", env={"KERNCACHE_ENDPOINT": daemon.endpoint}, prefix=run)
    assert warm.report["fxgraph_cache_hit"] == warm.report["autograd_cache_hit"] == 1
    assert warm.report["error"] == cold.report["error"]
    assert warm.work == {}
    (summary,) = warm.messages
    hits, misses, waits, saved = map(float, SUMMARY.fullmatch(summary).groups())
    assert (hits, misses, waits) == (daemon.counters()["hits"], 0, 0)
    assert saved > 0


def test_graphs_are_stored_as_bare_pickles(first_start):
    client = first_start.daemon.client()
    for kind in ("fx_graph", "aot_autograd"):
        (key,) = client.list_keys(kind=kind)
        (content,) = client.get_files(key).values()
        assert key.rank == 0
        assert content.startswith(b"\x80")


def test_a_stopped_or_frozen_daemon_costs_one_warning(daemon, workers):
    env = through_kerncache(daemon) | {"KERNCACHE_TIMEOUT": "1", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    for outage in (daemon.freeze, daemon.kill):
        outage()
        outcome = workers.run("small.py", env=env)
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

    # Another rank makes a graph of its own from the same timings and the same code.
    rank_1 = workers.run("small.py", "--gemm", env=through_kerncache(node) | {"RANK": 1})
    assert rank_1.work == {"graph_compile": 1}
    assert rank_1.events["winners"] == maker.events["winners"]
    assert {key.rank for key in node.client().list_keys(kind="fx_graph")} == {0, 1}


def test_a_waiter_takes_over_from_a_killed_worker(node, workers):
    def graph_leases():
        return [lease for lease in node.leases() if lease.key.kind == "fx_graph" and lease.waiters]

    started = [workers.start("small.py", env=through_kerncache(node)) for _ in range(2)]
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
        started = [workers.start("small.py", "--dynamic", "--size", n, env=env) for n in sizes]
        return [worker.finish() for worker in started]

    assert [outcome.work["graph_compile"] for outcome in run_both()] == [1, 1]
    (key,) = node.client().list_keys(kind="fx_graph")
    assert len(node.client().get_files(key)) == 2
    for outcome in run_both():
        assert outcome.work == {}
        assert outcome.report["autograd_cache_hit"] == 1


def test_another_layout_dtype_or_compiler_misses_and_says_why(node, workers, tmp_path):
    env = through_kerncache(node)
    workers.run("small.py", env=env)
    for change in (["--strided"], ["--dtype", "float64"]):
        assert workers.run("small.py", *change, env=env).work["graph_compile"] == 1
        assert "input.0" in differences(node, "fx_graph")

    # Under the same name, so that Inductor's own keys stay as they are.
    compiler = tmp_path / "bin/g++"
    compiler.parent.mkdir()
    compiler.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo g++ 99\nexec {shutil.which("g++")} "$@"'
    )
    compiler.chmod(0o755)
    hits = node.counters()["hits"]
    workers.run("small.py", env=env | {"PATH": f"{compiler.parent}:{os.environ['PATH']}"})
    assert node.counters()["hits"] == hits
    assert "compiler" in differences(node, "fx_graph")


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs a CPU with AVX2")
def test_workers_with_different_instruction_sets_share_no_code(node, workers):
    workers.run("small.py", env=through_kerncache(node))
    hits = node.counters()["hits"]
    lesser = "avx2" if "avx512" in Path("/proc/cpuinfo").read_text() else "default"
    outcome = workers.run("small.py", env=through_kerncache(node) | {"ATEN_CPU_CAPABILITY": lesser})
    assert outcome.work["graph_compile"] == 1
    assert node.counters()["hits"] == hits


def test_enable_then_fork_a_data_loader(node, workers):
    env = {"KERNCACHE_ENDPOINT": node.endpoint, "TORCH_COMPILE_JOB_ID": "job"}
    outcome = workers.run("small.py", "--enable", "--loader", env=env)
    assert len(outcome.messages) == 1
    assert node.counters("fx_graph")["puts"] == 2  # One before the forks and one after them.
    assert [key.rank for key in node.client().list_keys(kind="pgo")] == [0]
