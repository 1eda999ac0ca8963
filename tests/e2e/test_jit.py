"""The kernels that serving engines compile and tune, with the real packages and no GPU.

`tests/run.sh engines` installs those. Without them, each test is skipped.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from kerncache.v1 import cache_pb2
from support.compilers import WRAPPER, reasons, write
from support.jit import EDITS, Jobs, is_installed, try_edits


def needs(*packages):
    is_missing = not all(map(importlib.util.find_spec, packages))
    return pytest.mark.skipif(is_missing, reason=f"needs {' and '.join(packages)}")


def each_job(*names):
    skips = (pytest.mark.skipif(not is_installed(x), reason=f"needs {x}") for x in names)
    cases = [pytest.param(name, marks=skip) for name, skip in zip(names, skips, strict=True)]
    return pytest.mark.parametrize("job", cases)


def small(job):
    return EDITS[job][0] if job in EDITS else {}


@pytest.fixture
def jobs(daemon, tmp_path):
    return Jobs(daemon, tmp_path)


@pytest.fixture
def start(daemon, workers, tmp_path):
    """Starts a workload. Unless it is given a `home`, all its local caches are empty."""

    def start_job(workload, *args, home=None, flags=(), **variables):
        home = home or Path(tempfile.mkdtemp(dir=tmp_path))
        env = {"HOME": home, "TMPDIR": home, "KERNCACHE_ENDPOINT": daemon.endpoint, **variables}
        prefix = [WRAPPER[0], "run", *flags, "--"]
        return workers.start(workload, *args, env=env, directory=home, prefix=prefix)

    return start_job


@each_job("flash_attention", "quack_softmax", "tilelang", "sglang")
def test_a_kernel_is_compiled_once_unless_refreshed_or_checked(jobs, tmp_path, job):
    def run(**options):
        before = jobs.puts()
        return jobs.run(job, small(job), **options), jobs.puts() - before

    cold, stored = run()
    home = tmp_path / "home"
    warm, _ = run(home=home, checkout=jobs.check_out(job))
    assert (stored > 0, warm["compilers"]) == (True, [])
    if job != "sglang":  # Its objects hold their sources' paths, and a hit has its maker's.
        assert warm["objects"] == cold["objects"]
    # Neither may stop at the tool's own directory.
    checked, _ = run(home=home, flags=["--check"])
    assert f"; {stored} hit" in checked["messages"][-1]
    assert "checked, 0 differences" in checked["messages"][-1]
    refreshed, stored_again = run(home=home, flags=["--refresh"])
    assert (refreshed["objects"], stored_again) == (cold["objects"], stored)


@each_job(*EDITS)
def test_an_edit_gives_what_a_cold_compile_does(jobs, job):
    for name, cold, cached, unedited in try_edits(jobs, job, seed=1, count=2):
        assert cached == cold != unedited, name


@each_job("quack_softmax", "tilelang")
def test_a_waiter_compiles_once_the_first_is_killed(jobs, job):
    reports = jobs.run_together(job, small(job), 3, kill_first=True)
    assert sorted(bool(report["compilers"]) for report in reports) == [False, True]
    assert jobs.puts() == 2


@needs("tilelang")
def test_tilelangs_switch_turns_the_cache_off(daemon, jobs):
    assert "nvcc" in jobs.run("tilelang", TILELANG_DISABLE_CACHE=1)["compilers"]
    assert not daemon.counters()


@needs("quack")
def test_a_loaded_function_runs_and_misses_when_what_it_read_changes(daemon, start):
    def run(*args, **variables):
        report = start("cute_functions.py", *args, **variables).finish().report
        return report["result"], report["traced"]

    assert run("quack") == (106, True)
    assert run("quack_with_default") == (106, False)
    assert run("quack", FACTOR=3) == (109, True)
    assert "global __main__:FACTOR differs" in [each.get("reason") for each in reasons(daemon)]
    assert run("quack", OFFSET=1) == (107, True)
    # The module is the same, and only the checks of its entry point differ.
    assert run("quack", "--equal") == ("refused", True)
    assert run("quack", QUACK_CACHE_ENABLED=0) == (106, True)


@needs("quack")
@pytest.mark.parametrize(
    ("job", "variable", "results"),
    [
        ("patched_constant", "FACTOR", {2: 2, 3: 3}),
        ("patched_rewriter", "FACTOR", {2: 2, 3: 3}),
        ("experimental", "CUTE_EXPERIMENTAL_DSL_ARCH", {"sm_90a": 9, "sm_100a": 10}),
    ],
)
def test_the_state_of_the_dsl_counts(daemon, start, job, variable, results):
    for value, result in results.items():
        assert (
            start("cute_functions.py", job, **{variable: value}).finish().report["result"] == result
        )
    assert daemon.counters("cute")["puts"] == 4


@needs("quack")
def test_a_traced_function_is_for_one_model_of_cpu_and_of_gpu(daemon, start, tmp_path):
    def is_traced(*models):
        lister = write(
            tmp_path / "bin", {"nvidia-smi": f"#!/bin/sh\nprintf '%s\\n' {' '.join(models)}"}
        )
        (lister / "nvidia-smi").chmod(0o755)
        path = f"{lister}:{os.environ['PATH']}"
        return start("cute_functions.py", "quack", PATH=path).finish().report["traced"]

    assert [is_traced("H100"), is_traced("H100", "H100"), is_traced("H20")] == [True, False, True]
    assert is_traced("H100", "H20")
    assert "several models" in str(reasons(daemon))
    entries = daemon.stub("Cache").List(cache_pb2.ListRequest()).entries
    keys = [each.key for each in entries if each.key.name.startswith("traced/")]
    described = [daemon.stub("Cache").Describe(cache_pb2.DescribeRequest(key=key)) for key in keys]
    assert ["cpu_flags" in each.fields for each in described] == [True, True]


@needs("cutlass")
@pytest.mark.parametrize("job", ["plain", "direct"])
def test_any_function_is_lowered_once(daemon, start, job):
    def run(**variables):
        before = daemon.counters("cute")
        assert start("cute_functions.py", job, **variables).finish().report["result"] == 106
        counted = daemon.counters("cute") - before
        return counted["puts"], counted["hits"], counted["bypassed"]

    assert [run(), run()] == [(1, 0, 0), (0, 1, 0)]
    assert run(CUTE_DSL_DISABLE_FILE_CACHING=1) == (0, 0, 0)
    assert run(CUTE_DSL_KEEP="ptx", CUTE_DSL_DUMP_DIR=daemon.root) == (0, 0, job == "plain")


@needs("cutlass", "flashinfer")
def test_flashinfers_key_is_not_trusted(start):
    def run(*args):
        report = start("cute_functions.py", "flashinfer", *args).finish().report
        return report["result"], report["traced"]

    assert [run(), run(), run("--equal")] == [(106, True), (106, False), ("refused", True)]


@needs("cutlass", "flashinfer")
def test_flashinfer_tunes_once(start, tmp_path):
    def run(*args, **options):
        return start("flashinfer_tuning.py", *args, **options).finish().report

    reports = [job.finish().report for job in [start("flashinfer_tuning.py") for _ in range(2)]]
    assert sum(report["timed"] for report in reports) == 60
    shared = {"winners": reports[0]["winners"], "timed": 0}
    assert reports[1]["winners"] == shared["winners"]
    assert run("--store", "managed", home=tmp_path / "home") == shared
    # This interface also times the default tactic.
    assert run("--store", "managed", home=tmp_path / "home", flags=["--refresh"])["timed"] == 63
    assert run("--store", "none")["timed"] == 63
    assert run("--tactics", 10)["timed"] == 30
    assert [run("--tile", 32)["timed"], run("--dtype", "float16")["timed"]] == [60, 60]


@needs("cutlass", "flashinfer")
def test_ranks_that_tune_together_never_wait_for_each_other(daemon, start, tmp_path):
    def run(name, **second):
        ranks = [
            start("flashinfer_tuning.py", "--group", tmp_path / name, rank, **variables)
            for rank, variables in enumerate([{}, second])
        ]
        first, other = (rank.finish(timeout=200).report for rank in ranks)
        assert first == other
        return first

    cold = run("cold")
    assert (cold["timed"], run("warm")) == (60, cold | {"timed": 0})
    assert run("one misses", KERNCACHE_NAMESPACE="other")["timed"] == 60
    assert not daemon.counters()["lease_grants"]


@needs("sglang")
def test_sglangs_graphs_are_shared_unless_the_job_says_no(node, start):
    def compiles(*args, **variables):
        job = start("sglang_graphs.py", *args, TORCHINDUCTOR_VEC_ISA_OK=1, **variables)
        return job.finish().work.get("graph_compile", 0)

    assert [compiles(), compiles(), compiles("--scale", 3)] == [1, 0, 1]
    assert compiles(TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE=0) == 1


def run_code(daemon, home, code, *flags, **variables):
    env = daemon.environment(HOME=str(home), XDG_RUNTIME_DIR=str(home), **variables)
    ended = daemon.cli("run", *flags, "--", sys.executable, "-c", code, env=env)
    assert "kerncache: gave up" not in ended.stderr, ended.stderr
    return ended.stdout.splitlines()[-1]


@needs("vllm")
def test_vllms_own_deep_gemm_compiles_once(daemon, start, tmp_path):
    old = write(tmp_path / "home/.cache/vllm/deep_gemm/cache/kernel.old", {"kernel.cubin": ""})
    first = start("builds.py", "vllm_deep_gemm", home=tmp_path / "home", flags=["--refresh"])
    assert (
        first.finish().report["result"]
        == start("builds.py", "vllm_deep_gemm").finish().report["result"]
    )
    counted = daemon.counters("cc")
    assert (counted["puts"], counted["hits"], old.exists()) == (1, 1, False)


@needs("sglang", "deep_gemm")
def test_a_refresh_reaches_the_directory_that_sglang_gives_deep_gemm(daemon, tmp_path):
    old = write(tmp_path / "kernels/cache/kernel.old", {"kernel.cubin": ""})
    code = """if True:
        import os, deep_gemm, sglang.srt.layers.deep_gemm_wrapper.compile_utils
        print(os.environ["DG_JIT_NVCC_COMPILER"])
    """
    directory = {"SGLANG_DG_CACHE_DIR": str(tmp_path / "kernels")}
    compiler = run_code(daemon, tmp_path, code, "--refresh", **directory)
    assert (Path(compiler).name, old.exists()) == ("kerncache-nvcc-launcher", False)


@needs("vllm")
def test_vllms_own_ninja_builds_go_through_the_wrapper(daemon, tmp_path):
    code = """if True:
        from pathlib import Path
        from vllm.third_party.fmha_sm100 import _jit_cache, jit
        Path.home().joinpath("a.cu").write_text("__global__ void kernel() {}")
        Path.home().joinpath("build.ninja").write_text(
            f"nvcc = nvcc\\n{jit._NINJA_RULES}\\nbuild a.o: nvcc_compile a.cu\\n"
        )
        _jit_cache.run_ninja(Path.home(), "demo")
        print(Path.home().joinpath("a.o").exists())
    """
    assert [run_code(daemon, tempfile.mkdtemp(dir=tmp_path), code) for _ in "12"] == ["True"] * 2
    assert (daemon.counters("cc")["puts"], daemon.counters("cc")["hits"]) == (1, 1)


@needs("vllm", "tilelang")
def test_vllms_monitor_does_not_count_as_a_patch(daemon, tmp_path):
    code = """if True:
        import json, tilelang, cutlass.cute
        from kerncache._tools import packages
        from kerncache._tools.cute.facts import patches
        from kerncache._tools.tilelang.kernels import _patches
        from vllm.utils import jit_monitor
        jit_monitor._setup_tilelang_jit_hook()
        jit_monitor._setup_cutedsl_jit_hook()
        both = patches, _patches
        print(json.dumps([[bool(each.find()), packages.changes(each)] for each in both]))
    """
    assert json.loads(run_code(daemon, tmp_path, code)) == [[True, []], [True, []]]


@needs("vllm")
def test_each_plug_in_fits():
    ended = subprocess.run([sys.executable, "-m", "kerncache"], capture_output=True, text=True)
    assert (ended.returncode, "CuTe DSL's traces" in ended.stdout) == (0, True), ended.stdout
