"""The queue, and the commands `tune` and `jobs`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import kerncache
import pytest
from kerncache import gemm
from kerncache.gemm import Matmul, Problem
from kerncache.v1 import tuner_pb2 as pb
from support.daemon import wait_until


def matmul(m):
    return Problem(
        dtype="BF16", allow_reduced_precision_reduction=True, matmul=Matmul(m=m, n=8, k=8)
    )


def queue(stub, m):
    return next(stub.Tune(pb.TuneRequest(problem=matmul(m), no_wait=True))).job.id


def jobs(stub):
    return stub.ListJobs(pb.ListJobsRequest()).jobs


def test_sixteen_callers_share_one_job(scripted):
    daemon = scripted(hold=True)
    stub = daemon.stub("Tuner")
    streams = [stub.Tune(pb.TuneRequest(problem=matmul(8))) for _ in range(16)]
    assert len({next(stream).job.id for stream in streams}) == 1
    daemon.script(hold=False)
    assert len({list(stream)[-1].result.SerializeToString() for stream in streams}) == 1
    assert daemon.tuned_sizes() == [8]


def test_the_overview_has_each_tuned_gemm_against_cublas(scripted):
    daemon = scripted()
    result = gemm.tune(daemon.client(), matmul(8))
    [shown] = json.loads(daemon.cli("report", "--overview", "--json").stdout)["gemms"]
    assert shown["problem"].startswith("8x8x8 bf16")
    assert shown["microseconds"] == result.timings[0].microseconds > 0
    assert shown["cublas_microseconds"] == result.cublas_microseconds > 0


def test_a_caller_may_carry_on_and_come_back(scripted):
    daemon = scripted(hold=True)
    client = daemon.client()
    assert gemm.tune(client, matmul(8), max_wait=0) is None
    assert gemm.tune(client, matmul(8), max_wait=0.1) is None
    daemon.script(hold=False)
    assert wait_until(lambda: gemm.tune(client, matmul(8), max_wait=0), "the result").plan.steps
    # The job may prepare twice: it takes less memory once nobody waits for it.
    assert daemon.log.count("tuned ") == 1


def test_each_configured_gpu_runs_one_job(scripted):
    daemon = scripted(hold=True, gpus=["H100"] * 3, use_gpus="0,2")
    daemon.cli("tune", "Mx8x8", "--m", "1,2,3", "--no-wait")
    wait_until(lambda: len(daemon.tuned_sizes()) == 2, "two jobs to start")
    listed = json.loads(daemon.cli("jobs", "--json").stdout)
    assert [gpu["busy"] for gpu in listed["gpus"]] == [True, True]
    assert {job.get("gpu_index") for job in listed["jobs"]} == {0, 2, None}
    assert "queued  3x8x8 bf16 nt" in daemon.cli("jobs").stdout


def test_a_gpu_that_cannot_be_opened_leaves_its_jobs_to_the_others(scripted):
    daemon = scripted(hold=True, gpus=["H100"] * 2, broken=[0])
    daemon.cli("tune", "Mx8x8", "--m", "1,2,3,4", "--no-wait")
    wait_until(lambda: "unusable" in daemon.cli("jobs").stdout, "the failure")
    daemon.script(hold=False)
    wait_until(lambda: daemon.counters("gemm")["puts"] == 4, "all jobs to end")
    report = daemon.cli("doctor", "--python", "false", check=False).stdout
    assert "cannot use GPU 0: it is busy or unavailable" in report


def test_a_job_fails_if_no_gpu_can_be_opened_and_a_later_one_tries_again(scripted):
    daemon = scripted(gpus=["H100", "H100", "Other"], broken=[0, 1])
    with pytest.raises(kerncache.Error, match="busy or unavailable"):
        gemm.tune(daemon.client(), matmul(1))
    assert sorted(request["index"] for request in daemon.requests("open")) == [0, 1]
    daemon.script(broken=[])
    wait_until(lambda: daemon.cli("tune", "1x8x8", check=False).returncode == 0, "a new try")


@pytest.mark.root
def test_users_take_turns(scripted):
    daemon = scripted(hold=True, turn=2000, taken=0)  # On a shared GPU, no job is paused soon.
    alice, bob = daemon.stub_of(61001), daemon.stub_of(61002)
    queue(alice, 1)
    wait_until(daemon.tuned_sizes, "the first job to start")
    for stub, m in ((alice, 2), (alice, 3), (bob, 11), (bob, 12)):
        queue(stub, m)
    daemon.script(hold=False)
    wait_until(lambda: len(daemon.tuned_sizes()) == 5, "all jobs to start")
    assert daemon.tuned_sizes() == [1, 11, 2, 12, 3]


@pytest.mark.root
def test_users_see_and_cancel_only_their_own_jobs(scripted):
    daemon = scripted(hold=True)
    alice, bob = daemon.stub_of(61001), daemon.stub_of(61002)
    shared, private = queue(alice, 1), queue(alice, 2)
    assert queue(bob, 1) == shared
    assert [job.id for job in jobs(bob)] == [shared]
    for job, code in (
        (private, grpc.StatusCode.NOT_FOUND),
        (shared, grpc.StatusCode.PERMISSION_DENIED),
    ):
        with pytest.raises(grpc.RpcError) as refusal:
            bob.CancelJob(pb.CancelJobRequest(id=job))
        assert refusal.value.code() == code
    alice.CancelJob(pb.CancelJobRequest(id=private))
    daemon.cli("jobs", "--cancel", shared)
    assert not jobs(alice)


def test_cancelling_releases_callers_and_stores_nothing(scripted):
    daemon = scripted(hold=True)
    stub = daemon.stub("Tuner")
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(gemm.tune, daemon.client(), matmul(1))
        wait_until(daemon.tuned_sizes, "the job to start")
        daemon.cli("jobs", "--cancel", jobs(stub)[0].id, "--cancel", queue(stub, 2))
        with pytest.raises(kerncache.Error, match="cancelled"):
            waiter.result()
    daemon.script(hold=False)
    gemm.tune(daemon.client(), matmul(3))
    assert daemon.tuned_sizes() == [1, 3]
    assert daemon.counters("gemm")["puts"] == 1
    assert daemon.cli("jobs", "--cancel", 1, check=False).returncode == 1


def test_tune_ranks_the_configs_beside_cublas(scripted):
    daemon = scripted(plans={"128x64x16": 50, "128x32x32": 52}, cublas=51)
    lines = daemon.cli("tune", "4096x4096x4096", "--configs", "mma").stdout.splitlines()
    assert lines[0].startswith("4096x4096x4096 bf16 nt: miss, tuned in")
    assert lines[0].endswith("(14 compiled, 13 timed); 50.0 us, 1.02x cuBLAS")
    assert [line.split()[:2] for line in lines[3:6]] == [
        ["mma", "128x64x16"],
        ["cuBLAS", "51.0"],
        ["mma", "128x32x32"],
    ]
    assert ": hit;" in daemon.cli("tune", "4096x4096x4096", "--configs", "mma").stdout

    daemon.cli("tune", "8x8x8")
    assert "cuBLAS" in daemon.cli("show", "8x8x8 bf16 nt").stdout


def test_tune_warms_a_file_and_goes_on_past_a_failure(scripted, tmp_path):
    daemon = scripted()
    (tmp_path / "shapes.csv").write_text("M;N;K\n1;8;8\n200000;200000;8\n2;8;8\n")
    run = daemon.cli("tune", "--from", tmp_path / "shapes.csv", check=False)
    assert run.returncode == 3
    assert "200000x200000x8 bf16 nt: tuning this needs" in run.stderr
    assert [line.split(",")[0] for line in run.stdout.splitlines()] == [
        "1x8x8 bf16 nt: miss",
        "2x8x8 bf16 nt: miss",
    ]
    assert gemm.tune(daemon.client(), matmul(2), max_wait=0)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "give either a shape"),
        (["4096x4096"], "must be MxNxK"),
        (["8x8x8", "--dtype", "int8"], "bf16, fp16, fp32, tf32, e4m3 or e5m2"),
        (["8x8x8", "--layout", "nx"], "nn, nt, tn or tt"),
        (["8x8x8", "--m", "1,,2"], "not a list"),
        (["8x8x8", "--configs", "/nonexistent"], "No such file"),
        (["--from", "/dev/zero"], "larger than 4 MiB"),
    ],
)
def test_bad_usage_exits_with_2(daemon, args, message):
    run = daemon.cli("tune", *args, check=False)
    assert (run.returncode, message in run.stderr) == (2, True), run.stderr


def test_a_daemon_that_cannot_tune_says_why(scripted, daemon):
    def reason(daemon):
        run = daemon.cli("tune", "8x8x8", check=False)
        assert run.returncode == 3
        return run.stderr

    assert "--gpus none" in reason(daemon)
    daemon = scripted(use_gpus="1")
    assert "--gpus names 1" in reason(daemon)
    (daemon.root / "kerncache-gpu").write_text(
        "#!/bin/sh\necho 'libcublasLt.so.13: not found' >&2; exit 127"
    )
    assert "status 127: libcublasLt.so.13: not found" in reason(daemon.restart())
    shutil.move(daemon.root / "kerncache-gpu", daemon.root / "gone")
    assert "built only where CUDA's headers are installed" in reason(daemon.restart())
