"""--gemms beside what else a real job does. Each needs a process of its own, and the GPU alone."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kerncache import gemm
from kerncache.v1.tuner_pb2 import ListJobsRequest
from support.daemon import clean_environment, wait_until
from support.gemms import gpu_daemon

pytestmark = pytest.mark.gpu
JOB = Path(__file__).with_name("neighbors_job.py")
# Once it has read a line, it prints how much of the GPU's memory is taken as it gets its context.
NEWCOMER = """
import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
free, total = ctypes.c_size_t(), ctypes.c_size_t()
cuda.cuInit(0)
input()
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
print(total.value - free.value, flush=True)
input()
"""


@pytest.fixture(scope="module")
def daemon():
    with gpu_daemon() as started:
        if not any(model in started.cli("jobs").stdout for model in ("H100", "H200", "H800")):
            pytest.skip("needs sm_90")
        yield started


def run(daemon, scene, **variables):
    environment = daemon.environment(KERNCACHE_LABEL=scene, **variables)
    subprocess.run([sys.executable, JOB, scene], env=environment, check=True, timeout=300)


@pytest.mark.parametrize(
    "scene",
    [
        "checkpointed_router",
        "large_outputs",
        "layouts",
        "graphs_streams_and_threads",
        "tf32_rounding_and_padding_rows",
        "part_of_the_gpu",
    ],
)
def test_a_job_gets_what_pytorch_promises(daemon, scene):
    run(daemon, scene)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("scene", ["first_use", "same_sums_beside_a_collective"])
def test_beside_another_streams_kernel(daemon, scene):
    run(daemon, scene)


def test_every_switch_for_precision_is_honored(daemon):
    run(daemon, "precision_switches", NVIDIA_TF32_OVERRIDE="0")


def test_a_job_may_grow_to_all_but_a_gibibyte_while_it_is_tuned(daemon):
    run(daemon.restart(), "growing_job")


def test_the_tuner_leaves_an_idle_gpu_to_a_newcomer(daemon):
    def jobs():
        return daemon.stub("Tuner").ListJobs(ListJobsRequest()).jobs

    daemon.restart()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", NEWCOMER], **pipes) as newcomer:
        daemon.cli("tune", "32768x32768x1024", "--no-wait")
        (job,) = wait_until(
            lambda: [j for j in jobs() if j.done or j.waits_for_idle_gpu], "a start"
        )
        print(file=newcomer.stdin, flush=True)
        taken = int(newcomer.stdout.readline())
        wait_until(lambda: jobs()[0].waits_for_idle_gpu, "the job to yield")
        newcomer.communicate("\n")
    if job.waits_for_idle_gpu:
        pytest.skip("needs a GPU that no process has open")
    assert taken < 2 << 30
    wait_until(lambda: "tuned 32768x32768x1024" in daemon.log, "the job to end")


def test_a_users_own_daemon_finds_a_jobs_gpu_by_its_uuid(start_daemon, monkeypatch):
    torch = pytest.importorskip("torch")
    own = start_daemon(gpus="callers", env=clean_environment() | {"CUDA_VISIBLE_DEVICES": ""})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"GPU-{torch.cuda.get_device_properties(0).uuid}")
    problem = gemm.Problem(dtype="BF16", matmul=gemm.Matmul(m=8, n=8, k=8))
    assert gemm.tune(own.client(), problem).plan.steps


def test_a_gpu_that_is_not_the_current_one(daemon):
    if pytest.importorskip("torch").cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    run(daemon, "other_device")
