"""The tuner on a real GPU, through the command line and the clients."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kerncache import gemm
from kerncache.gemm import Config, Matmul, Problem
from support.daemon import BIN_DIR
from support.kernel_paths import every_family

pytestmark = pytest.mark.gpu


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(gpus="0")


def tune(daemon, *args):
    return json.loads(daemon.cli("tune", *args, "--json").stdout)


def test_a_gemm_is_tuned_once(daemon):
    first = tune(daemon, "2048x1024x512")
    assert not first.get("hit")
    assert first["result"]["compiled"] > 1
    assert first["result"]["cublas_microseconds"] > 0

    puts = daemon.restart().counters()["puts"]
    again = tune(daemon, "2048x1024x512")
    assert again["hit"]
    assert again["result"] == first["result"]
    assert daemon.counters()["puts"] == puts


@pytest.mark.parametrize(("preset", "count"), [("mma", 13), ("conv2d-bwd", 18)])
def test_every_preset_config_runs(daemon, preset, count):
    timings = tune(daemon, "300x520x1001", "--configs", preset)["result"]["timings"]
    assert [timing.get("skip_reason", "") for timing in timings] == [""] * count


@pytest.mark.parametrize("shape", ["1024x768x512", "16x144x20001"])
def test_the_cpp_launcher_matches_float64(daemon, shape):
    run = subprocess.run([BIN_DIR / "launch_check", shape], env=daemon.environment(), timeout=120)
    assert run.returncode == 0


def test_an_empty_sum_is_the_finished_bias(daemon):
    torch = pytest.importorskip("torch")
    matmul = Matmul(m=3, n=5, k=0, bias=True, activation="RELU")
    launcher = gemm.Launcher(gemm.tune(daemon.client(), Problem(dtype="FP32", matmul=matmul)).plan)
    bias, output = torch.randn(5, device="cuda"), torch.full((3, 5), torch.nan, device="cuda")
    with pytest.raises(ValueError, match="OUTPUT has 56 bytes"):
        launcher.launch(bias=(bias.data_ptr(), 20), output=(output.data_ptr(), 56))
    launcher.launch(bias=(bias.data_ptr(), 20), output=(output.data_ptr(), 60))
    assert torch.equal(output, bias.relu().expand(3, 5))


def test_a_race_beside_another_process_gives_the_same_times(daemon, start_daemon):
    sizes = "2048x2048x2048"
    alone = tune(start_daemon(gpus="0"), sizes)["result"]
    busy = (
        "import torch; x = torch.ones(8192, 8192).cuda(); x @ x; print(flush=True)\nwhile 1: x @ x"
    )
    with subprocess.Popen([sys.executable, "-c", busy], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            beside = tune(daemon, sizes)["result"]
        finally:
            other.kill()
    assert not beside.get("disturbed")
    # The other process's load lowers the clock.
    assert beside["cublas_microseconds"] == pytest.approx(alone["cublas_microseconds"], rel=0.25)


def test_compute_sanitizer_finds_nothing(daemon, tmp_path):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    client, plans = daemon.client(), []
    hopper = any(model in daemon.cli("jobs").stdout for model in ("H100", "H200", "H800"))
    for number, (problem, config) in enumerate(every_family()):
        if hopper or config.family == Config.MMA:
            plans.append(tmp_path / f"plan{number}")
            plans[-1].write_bytes(
                gemm.tune(client, problem, configs=[config]).plan.SerializeToString()
            )

    script = Path(__file__).with_name("launch_plans.py")
    reports = {}
    for tool in ("memcheck", "racecheck", "synccheck"):
        command = [
            "compute-sanitizer",
            "--tool",
            tool,
            "--error-exitcode",
            "1",
            "--print-limit",
            "5",
        ]
        run = subprocess.run(
            [*command, sys.executable, script, *plans],
            stdout=subprocess.PIPE,
            text=True,
            timeout=120,
        )
        if run.returncode != 0 or run.stdout.count("launched") != len(plans):
            reports[tool] = run.stdout
    assert not reports, "\n".join(reports.values())
