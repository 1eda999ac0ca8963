"""A job gets from JAX and Helion what it would get with no cache.

These are skipped unless `tests/run.sh tools` runs them.
"""

import importlib.util
import json

import pytest
from support.compilers import reasons
from support.leaks import PLANTED, SECRET, find_leaks
from support.workers import through_kerncache

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX and Helion")

MODEL = {"path": "/checkout/model.py"}


@pytest.fixture
def run(daemon, workers):
    """Runs a workload whose arguments are JSON, with secrets in its environment."""

    def run_job(workload, *args, cached=True, **env):
        words = [each if isinstance(each, str) else json.dumps(each) for each in args]
        env |= PLANTED | (through_kerncache(daemon) if cached else {})
        outcome = workers.run(workload, *words, env={"JAX_PLATFORMS": "cpu", **env})
        assert not [line for line in outcome.messages if " hit" not in line], outcome.stderr
        return outcome.report

    return run_job


def test_an_executable_has_its_readers_scopes_lines_and_paths(daemon, run):
    # A longer path changes the length of each message around it.
    moved = [{"path": "/a.py"}, {"path": "/another" * 40 + "/model.py"}]
    edited = [MODEL | {"scope": "decoder"}, MODEL | {"line": 3}]
    run("jax_programs.py", MODEL)
    report = run("jax_programs.py", *moved, *edited)
    assert report == run("jax_programs.py", *moved, *edited, cached=False)
    assert report["layers"][0][-1].startswith("jit(step)/encoder/sin /a.py line=6")
    counted = daemon.counters("jax")
    assert (counted["hits"], counted["rejected"], counted["puts"]) == (2, 0, 3)


def test_what_xla_does_besides_compiling_still_happens(daemon, run, tmp_path):
    first = run("jax_programs.py", MODEL, "--python")
    dumped = MODEL | {"xla_dump_to": str(tmp_path / "dump")}
    assert run("jax_programs.py", dumped, "--python") == first
    assert first["inspected"] == first["passes"] == 1
    assert any((tmp_path / "dump").iterdir())
    assert daemon.counters("jax")["bypassed"] == 4


def test_xlas_flags_and_variables_count_but_are_not_shown(daemon, run, tmp_path):
    flags = f"--xla_gpu_cuda_data_dir=/{SECRET}"
    run("jax_programs.py", MODEL, XLA_FLAGS=flags)
    run("jax_programs.py", MODEL, XLA_FLAGS=flags, TF_CUDNN_DETERMINISTIC=1)
    assert daemon.counters("jax")["puts"] == 2
    assert find_leaks(daemon, ["jax"]) == {}

    (tmp_path / "flags").write_text("--xla_gpu_load_autotune_results_from=timings.txt")
    run("jax_programs.py", MODEL, XLA_FLAGS=tmp_path / "flags")
    assert reasons(daemon)[0]["reason"].endswith("load_autotune_results_from names a file")


def test_helion_shares_a_winner_only_with_the_same_search(daemon, run):
    assert run("helion_searches.py", {}, {"label": SECRET}) == [[256, 1], [256, 1]]
    assert find_leaks(daemon, ["autotune"]) == {}
    same = [{}, {"autotune_log_level": 0}]
    others = [{"blocks": [128, 512]}, {"function": "cos"}, {"autotune_baseline_atol": 1e-9}]
    winners = run("helion_searches.py", *same, *others)
    assert winners == [[256, 0], [256, 0], [512, 1], [256, 1], [256, 1]]
