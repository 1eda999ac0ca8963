"""Ranges, shared GPUs, and requests in batches."""

import time

import kerncache
import pytest
from kerncache import gemm
from kerncache.gemm import Matmul, Problem
from kerncache.v1 import tuner_pb2 as pb
from support.daemon import wait_until


def matmul(m=1024, n=512, k=512, **rest):
    return Problem(dtype="BF16", matmul=Matmul(m=m, n=n, k=k, **rest))


def prepared(daemon):
    return [request["m"] for request in daemon.requests("prepare")]


def test_a_range_is_benchmarked_within_and_is_checked_at_both_ends(scripted):
    daemon = scripted()
    plan = gemm.tune(daemon.client(), matmul(least_m=257)).plan
    assert (plan.version, plan.prefer_cublas) == (2, False)
    assert plan.steps[0].open_words
    *probed, least, most = prepared(daemon)
    assert (least, most) == (257, 1024)
    assert len(set(probed)) == 3
    assert all(least < size < most for size in probed)
    assert "257..1024x512x512 bf16 nt" in daemon.cli("ls", "--kind", "gemm").stdout
    with pytest.raises(kerncache.Error, match="for a range"):
        gemm.Launcher(plan)
    assert gemm.tune(daemon.client(), matmul()).plan.version == 1


def test_a_range_that_loses_at_one_size_goes_to_cublas(scripted):
    daemon = scripted(cublas=200, cublas_by_m={"513": 90})
    result = gemm.tune(daemon.client(), matmul(least_m=257))
    assert 513 in prepared(daemon)
    assert result.cublas_microseconds > 1.5 * result.timings[0].microseconds
    assert result.plan.prefer_cublas


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (matmul(least_m=1024), "least_m is 1024, and must be from 1 to 1023"),
        (matmul(least_m=-1), "least_m is -1"),
        (matmul(least_m=2, least_k=2), "m or k of one GEMM"),
        (matmul(least_m=2, batch=2), "m or k of one GEMM"),
        (matmul(least_k=2), "layout tn"),
        (matmul(least_m=2, a={"row_stride": 1, "column_stride": 1024}), "row-major A"),
    ],
)
def test_a_bad_range_is_refused(client, problem, message):
    with pytest.raises(kerncache.Error, match=message):
        gemm.tune(client, problem)


def test_a_gemm_that_outlasts_a_time_slice_is_benchmarked_at_a_smaller_size(scripted):
    daemon = scripted(turn=2000)
    result = gemm.tune(daemon.client(), matmul(65536, 4096, 4096))
    assert prepared(daemon) == [65536, 32768, 16384, 65536]
    assert result.plan.problem.matmul.m == 65536
    assert result.timings[0].microseconds == 4 * 100


def test_groups_that_outlast_a_time_slice_are_benchmarked_as_fewer_of_the_same_size(scripted):
    daemon = scripted(turn=2000)
    result = gemm.tune(daemon.client(), matmul(4096, 4096, 4096, m_groups=256))
    assert prepared(daemon) == [4096, 2048, 1024, 4096]
    assert result.plan.problem.matmul.m_groups == 256


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--groups 8", "bf16 nt groups=8"),
        ("--k-groups 8 --layout tn", "bf16 tn k-groups=8"),
        ("--dtype e4m3 --scaling block --groups 8", "e4m3 nt groups=8 scaling=block"),
        (
            "--dtype e5m2 --b-dtype e4m3 --out-dtype fp16 --fast-accum",
            "e5m2 nt scaling=tensor b-dtype=e4m3 out-dtype=fp16 fast-accum",
        ),
    ],
)
def test_scales_and_groups_are_tuned_only_on_sm90(scripted, flags, name):
    command = "tune", "512x256x384", *flags.split()
    assert scripted().cli(*command).stdout.startswith(f"512x256x384 {name}: miss")
    refusal = scripted(capability=80).cli(*command, check=False).stderr
    assert "need sm_90, and the Scripted H100 is sm_80" in refusal


def test_a_job_is_throttled_once_it_has_had_its_share_and_can_still_be_cancelled(scripted):
    # The two requests before the first timing use up the burst, and then 1.7 s more of the share.
    daemon = scripted(turn=100_000)
    tuner, started = daemon.stub("Tuner"), time.monotonic()
    job = next(tuner.Tune(pb.TuneRequest(problem=matmul(), no_wait=True))).job
    wait_until(lambda: daemon.requests("measure"), "the first timing")
    assert time.monotonic() - started > 1.6
    tuner.CancelJob(pb.CancelJobRequest(id=job.id))
    wait_until(lambda: "did not tune" in daemon.log, "the job to end", timeout=5)
    assert len(daemon.requests("measure")) == 1


def test_a_batch_answers_each_request_in_order(scripted):
    daemon = scripted()
    gemm.tune(daemon.client(), matmul())
    daemon.script(hold=True)
    requests = [{"problem": each} for each in (matmul(m=8), matmul(m=-1), matmul())]

    def answers(**options):
        return list(
            daemon.stub("Tuner").BatchTune(pb.BatchTuneRequest(requests=requests, **options))
        )

    new, bad, stored = answers(stored_only=True)
    assert new.event.WhichOneof("event") is None
    assert (bad.code, bad.message[:7]) == (3, "m is -1")
    assert stored.event.hit
    assert stored.event.result.plan.steps
    assert not daemon.stub("Tuner").ListJobs(pb.ListJobsRequest()).jobs
    assert answers()[0].event.job.problem.matmul.m == 8
