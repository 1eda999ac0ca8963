"""The real daemon, launchers and kernels, on the emulator. README.md says what that can show."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from kerncache import gemm
from support import kernel_paths
from support.daemon import BIN_DIR, REPOSITORY, clean_environment

EMULATOR = BIN_DIR.parent / "emulator"
GPU_TESTS = REPOSITORY / "tests/gpu"
SETTINGS = dict.fromkeys(("EMULATED_GPU", "LD_LIBRARY_PATH", "KERNCACHE_CUDA_PATH"), str(EMULATOR))
SETTINGS["KERNCACHE_PROGRAM"] = str(BIN_DIR / "kerncache")  # The launcher lies beside it.

pytestmark = pytest.mark.skipif(
    not (EMULATOR / "libcuda.so.1").exists(), reason="needs a build with CUDA's headers"
)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(gpus="0", env=clean_environment() | SETTINGS)


def python(*args, env=os.environ):
    run = subprocess.run(
        [sys.executable, *args], env=env | SETTINGS, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("kind", ["dense", "scaled", "grouped", "fused"])
def test_each_path_is_right_and_stays_within_its_buffers(daemon, tmp_path, kind):
    plans = []
    for number, (problem, config) in enumerate(getattr(kernel_paths, kind)()):
        if (
            config.family != config.MMA
            and problem.HasField("matmul")
            and problem.dtype != problem.FP32
        ):
            problem.matmul.batch = 1 + (problem.matmul.batch > 1)  # Two fill this GPU.
            plan = gemm.tune(daemon.client(), problem, configs=[config]).plan
            plans.append(tmp_path / str(number))
            plans[-1].write_bytes(plan.SerializeToString())
    assert python(GPU_TESTS / "launch_plans.py", *plans).count("launched") == len(plans) >= 5


@pytest.mark.parametrize(
    ("file", "tests"),
    [
        ("fp8_and_grouped", "scaled"),
        ("fp8_and_grouped", "not scaled"),
        ("epilogues", ""),
        ("mlps", ""),
    ],
)
def test_the_gpus_tests(file, tests):
    options = "-p", "no:cacheprovider", "-m", "emulated", "-k", tests
    summary = python("-m", "pytest", GPU_TESTS / f"test_{file}.py", *options)
    assert " passed" in summary
    assert "skipped" not in summary


def test_gemms_serves_a_job_only_what_beats_pytorch(daemon):
    compiler = f"g++ -include {REPOSITORY}/tests/support/cpu_as_gpu.h"
    job = Path(__file__).with_name("experts_job.py")
    python(job, env=daemon.environment(CXX=compiler))
    assert "did not beat PyTorch's kernel" in daemon.cli("why").stdout
