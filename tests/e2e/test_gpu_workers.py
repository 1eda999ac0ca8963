"""What only a GPU makes a worker do."""

import shutil

import pytest
from support.workers import through_kerncache

pytestmark = pytest.mark.gpu


def test_no_kind_of_tuning_is_done_twice(daemon, workers, tmp_path):
    env = through_kerncache(daemon)
    cold = workers.run("gpu_tuning.py", env=env)
    assert cold.report["timed"]
    stages = {key.name.partition("/")[0] for key in daemon.client().list_keys(kind="autotune")}
    assert stages >= {"triton", "padding", "descent"}

    # As another rank, in a container without a C or C++ compiler.
    warm = workers.run("gpu_tuning.py", env=env | {"RANK": 1, "WORLD_SIZE": 2, "PATH": tmp_path})
    assert warm.work == {}
    daemon.cli("rm", "--all", "--kind", "fx_graph")
    without_graph = workers.run("gpu_tuning.py", env=env)
    assert without_graph.work == {"graph_compile": 1}
    for outcome in (warm, without_graph):
        assert not outcome.report["timed"]
        assert outcome.report["block"] == cold.report["block"]
        assert outcome.events["winners"] == cold.events["winners"]


def test_a_hit_gives_what_a_compile_gives(daemon, workers):
    env = through_kerncache(daemon) | {"TORCHINDUCTOR_VEC_ISA_OK": 1}
    answers = {"zeroed": 1000, "restored": 1100, "compiled": 1000, "cpp_wrapper": 297, "gram": 8192}
    cold = workers.start("gpu_effects.py", env=env)
    assert cold.finish().report == answers | {"gradient": 48, "cpu_graph_hit": False}
    shutil.rmtree(cold.directory)

    other = ("--width", 256, "--threads", 3, "--retain-graph")
    same, different = (workers.start("gpu_effects.py", *args, env=env) for args in ((), other))
    assert same.finish().report == answers | {"gradient": 48, "cpu_graph_hit": True}
    assert different.finish().report == answers | {"gradient": 96, "cpu_graph_hit": False}


def test_a_refresh_goes_past_every_local_cache(daemon, workers, tmp_path):
    def run(**more):
        env = through_kerncache(daemon) | more
        return workers.run("gpu_tuning.py", env=env, directory=tmp_path / "kept")

    cold, refreshed = run(), run(KERNCACHE_REFRESH=1)
    assert refreshed.report["timed"]
    assert refreshed.work.keys() == cold.work.keys()
    assert run().work == {}


def test_compile_subprocesses_may_be_forked(daemon, workers):
    env = through_kerncache(daemon) | {"TORCHINDUCTOR_WORKER_START": "fork"}
    assert workers.run("small.py", "--kernel", env=env).work["graph_compile"] == 1
    assert any(key.name.endswith(".json") for key in daemon.client().list_keys(kind="triton"))
    assert workers.run("small.py", "--kernel", env=env).work == {}


def test_stored_frames_run_in_cuda_graphs(daemon, workers):
    env = through_kerncache(daemon) | {"KERNCACHE_SKIP_TRACING": 1}
    cold, warm = (workers.run("cuda_graphs.py", env=env).report for _ in range(2))
    assert (cold["traced"], warm["traced"]) == (2, 0)
    assert warm["replays"] == cold["replays"] > 0
    assert warm["compiled"] == cold["compiled"] == pytest.approx(cold["eager"], rel=1e-4)


def test_a_frame_with_the_jobs_own_kernel_hits_until_that_changes(daemon, workers):
    env = through_kerncache(daemon) | {"KERNCACHE_SKIP_TRACING": 1}
    reports = [workers.run("own_kernel.py", factor, env=env).report for factor in (2, 2, 3)]
    assert reports == [[64, True], [64, False], [96, True]]
