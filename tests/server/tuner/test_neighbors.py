"""What the tuner does for the other processes on a GPU, and which GPUs it uses."""

import kerncache
import pytest
from kerncache import gemm
from kerncache.gemm import Matmul, Problem
from kerncache.v1 import tuner_pb2 as pb
from support.daemon import clean_environment, wait_until

SMALL, LARGE = 8, 1 << 20
ONE_CONFIG = [gemm.Config(block_m=16, block_n=16, block_k=16)]


def matmul(m, n=512, k=512):
    return Problem(dtype="BF16", matmul=Matmul(m=m, n=n, k=k))


def tune(daemon, m, **options):
    return gemm.tune(daemon.client(), matmul(m), configs=ONE_CONFIG, **options)


def jobs(daemon):
    return daemon.stub("Tuner").ListJobs(pb.ListJobsRequest()).jobs


def await_parked(daemon):
    wait_until(
        lambda: [job.waits_for_idle_gpu for job in jobs(daemon)] == [True], "the job to wait"
    )


def prepared(daemon):
    return [(request["m"], request["memory"]) for request in daemon.requests("prepare")]


def test_beside_a_job_only_small_problems_are_tuned_until_it_has_left(scripted):
    daemon = scripted(in_use=True)
    tune(daemon, LARGE, max_wait=0), tune(daemon, SMALL, max_wait=0)
    await_parked(daemon)
    assert prepared(daemon) == [(SMALL, "SMALL")]
    daemon.script(in_use=False)
    wait_until(lambda: not jobs(daemon), "the job to end")
    assert prepared(daemon)[1:] == [(LARGE, "WHILE_IDLE")]


def test_a_nearly_full_gpu_is_opened_only_for_a_caller_that_waits(scripted):
    daemon = scripted(in_use=True, nearly_full=True)
    tune(daemon, SMALL, max_wait=0)
    await_parked(daemon)
    assert not daemon.requests("open")
    assert tune(daemon, SMALL).plan.steps
    assert prepared(daemon) == [(SMALL, "HALF_OF_FREE")]


def test_a_caller_that_stops_waiting_gets_its_memory_back(scripted):
    daemon = scripted(in_use=True, delays={"prepare": 1})
    assert tune(daemon, LARGE, max_wait=0.1) is None
    await_parked(daemon)
    assert not daemon.requests("race")


def test_a_job_that_yields_to_a_newcomer_is_not_lost(scripted):
    daemon = scripted(hold=True)
    tune(daemon, LARGE, max_wait=0)
    wait_until(daemon.tuned_sizes, "the job to start")
    daemon.script(hold=False, in_use=True, plans={"": "crash"})
    await_parked(daemon)
    daemon.script(in_use=False, plans={})
    assert tune(daemon, LARGE).timings[0].microseconds


def test_a_users_own_daemon_tunes_where_each_caller_may(scripted, monkeypatch):
    first_job = clean_environment() | {"CUDA_VISIBLE_DEVICES": "0"}
    daemon = scripted(gpus=["H100"] * 3, use_gpus="callers", options={"env": first_job})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-2222")
    tune(daemon, 1)
    daemon.cli(
        "tune", "2x8x8", "--configs", "mma", env=daemon.environment(CUDA_VISIBLE_DEVICES="1")
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    tune(daemon, 3)
    assert [(r["index"], r["visible"]) for r in daemon.requests("open")] == [
        (index, None) for index in (2, 1, 0)
    ]
    for names in "GPU-9", "", "-1,0":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
        assert tune(daemon, 1).plan.steps
        with pytest.raises(kerncache.Error, match="only on the GPUs that its caller may use"):
            tune(daemon, 4)


def test_a_gpu_that_nvrtc_does_not_know_is_not_tuned_on(scripted):
    with pytest.raises(kerncache.Error, match=r"NVRTC 13.0 cannot compile for .* sm_103"):
        tune(daemon := scripted(capability=103), SMALL)
    assert not daemon.requests("compile")


BESIDE_COLLECTIVES = {
    "large": matmul(4096, 4096, 4096),
    "decoding": matmul(16, 4096, 4096),
    "range": Problem(dtype="BF16", matmul=Matmul(m=1024, least_m=257, n=4096, k=4096)),
}


def for_models(result):
    return result.chained_plan if result.HasField("chained_plan") else result.plan


@pytest.mark.parametrize("problem", BESIDE_COLLECTIVES.values(), ids=BESIDE_COLLECTIVES)
@pytest.mark.parametrize(("cublas_when_held", "is_left_to_cublas"), [(100, False), (97, True)])
def test_models_get_no_plan_that_loses_beside_collectives(
    scripted, problem, cublas_when_held, is_left_to_cublas
):
    daemon = scripted(cublas_by_held={"8": cublas_when_held})
    result = gemm.tune(daemon.client(), problem)
    assert {request["held"] for request in daemon.requests("race")} == {0, 8, 16, 32}
    assert not result.plan.prefer_cublas
    assert for_models(result).prefer_cublas == is_left_to_cublas
    assert for_models(result).steps[0].cubin


def test_a_slower_plan_that_keeps_up_beside_collectives_takes_the_winners_place(scripted):
    fastest = "128x256", "256x128"
    daemon = scripted(plans=dict.fromkeys(fastest, 95), plans_when_held=dict.fromkeys(fastest, 200))
    result = gemm.tune(daemon.client(), BESIDE_COLLECTIVES["large"])
    held = [request["names"] for request in daemon.requests("race") if request["held"]]
    assert all(name.split()[1].startswith(fastest) for name in held[0])
    assert not (result.plan.prefer_cublas or result.chained_plan.prefer_cublas)
    assert result.chained_plan.steps[0].cubin != result.plan.steps[0].cubin


@pytest.mark.parametrize("problem", list(BESIDE_COLLECTIVES.values())[1:], ids=["exact", "range"])
@pytest.mark.parametrize(
    ("alone", "held", "wins"), [(9, 10, True), (9, 18, False), (12, 8, False), (9, 7, True)]
)
def test_a_short_kernel_wins_by_host_time_only_if_it_stays_short(
    scripted, problem, alone, held, wins
):
    daemon = scripted(cublas=8, plans={"": alone}, plans_when_held={"": held})
    result = gemm.tune(daemon.client(), problem)
    assert for_models(result).prefer_cublas
    assert result.wins_by_host_time == wins


@pytest.mark.parametrize(
    ("cublas", "alone", "held", "wins"),
    [(20, 20.5, 20.5, True), (20, 21, 20, False), (20, 20, 21, False), (80, 80, 80, False)],
)
def test_a_tie_with_cublas_is_served_outside_graphs_unless_the_kernel_is_long(
    scripted, cublas, alone, held, wins
):
    daemon = scripted(cublas=cublas, plans={"": alone}, plans_when_held={"": held})
    result = gemm.tune(daemon.client(), BESIDE_COLLECTIVES["large"])
    assert for_models(result).prefer_cublas
    assert result.wins_by_host_time == wins


def test_a_short_kernel_that_is_sensitive_to_pdl_is_still_served_outside_graphs(scripted):
    crowding = "wgmma 64x8x128 warps=4 stages=9 group=32 swap"
    daemon = scripted(cublas=10, plans={"late": 14, crowding: 9})
    result = gemm.tune(daemon.client(), matmul(8, 4096, 4096))
    assert result.wins_by_host_time and result.chained_plan.prefer_cublas
    assert result.chained_plan.steps == result.plan.steps


@pytest.mark.parametrize(("cublas", "is_served"), [(20, False), (200, True)])
def test_only_a_long_kernel_may_lose_a_percent_beside_collectives(scripted, cublas, is_served):
    daemon = scripted(cublas=cublas, plans={"": 0.9 * cublas}, plans_when_held={"": 1.01 * cublas})
    result = gemm.tune(daemon.client(), BESIDE_COLLECTIVES["large"])
    assert for_models(result).prefer_cublas != is_served
