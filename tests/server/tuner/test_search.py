"""What one job does with its candidates, and what is kept of it."""

import types
from pathlib import Path

import kerncache
import pytest
from kerncache import gemm
from kerncache.gemm import Config, Conv2dWeightGrad, Matmul, Problem
from support.daemon import wait_until


def matmul(m=512, n=512, k=512, dtype="BF16", **rest):
    return Problem(dtype=dtype, matmul=Matmul(m=m, n=n, k=k, **rest))


def tiles(*widths):
    return [Config(block_m=64, block_n=width, block_k=32, split_k=1) for width in widths]


def ranking(result):
    return [(timing.config.block_n, timing.skip_reason) for timing in result.timings]


def test_the_fastest_wins_and_its_plan_is_whole(scripted):
    daemon = scripted(plans={"64x32x": 90, "64x64x": 80, "64x128x": 200})
    result = gemm.tune(daemon.client(), matmul(k=511), configs=tiles(32, 64, 128))
    assert [(t.config.block_n, t.microseconds) for t in result.timings] == [
        (64, 80),
        (32, 90),
        (128, 200),
    ]
    assert [step.entry_point for step in result.plan.steps] == ["pack", "multiply"]
    assert b"BLOCK_N 64" in result.plan.steps[-1].cubin
    assert not result.plan.prefer_cublas
    assert all("64x128x" not in "".join(race["names"]) for race in daemon.requests("race"))


@pytest.mark.parametrize(("cublas", "served"), [(99, True), (100.5, True), (102, False)])
def test_cublas_is_served_unless_it_clearly_loses(scripted, cublas, served):
    plan = gemm.tune(scripted(cublas=cublas).client(), matmul()).plan
    assert plan.prefer_cublas == served
    assert plan.steps


def test_a_top_ranked_config_wins_though_the_clock_was_slow_for_its_first_timing(scripted):
    configs = [
        Config(block_m=16, block_n=16, block_k=16, num_warps=1, group_m=1 + i) for i in range(20)
    ]
    daemon = scripted(plans={"64x128x": 95}, slow=1)
    client = daemon.client()
    gemm.tune(client, matmul(m=256), configs=tiles(128))  # So that its cubin is the first ready.
    result = gemm.tune(client, matmul(), configs=[*tiles(128), *configs])
    assert (result.timings[0].config.block_n, result.timings[0].microseconds) == (128, 95)


def test_a_tie_has_one_winner_for_all_and_for_good(scripted):
    daemon = scripted(noise=0.01)
    first = gemm.tune(daemon.client(), matmul())
    measured = daemon.requests("measure")
    assert len(measured) > 4
    assert gemm.tune(daemon.client(), matmul()) == first
    assert gemm.tune(daemon.restart().client(), matmul()) == first
    assert daemon.requests("measure") == measured


def test_candidates_that_fail_are_named_and_never_served(scripted):
    plans = {"64x16x": 95, "64x32x": "crash", "64x48x": "hang", "64x64x": "wrong", "64x80x": 90}
    result = gemm.tune(scripted(plans=plans).client(), matmul(), configs=tiles(16, 32, 48, 64, 80))
    assert ranking(result) == [
        (80, ""),
        (16, ""),
        (32, "kerncache-gpu ended with status 1: an illegal address"),
        (48, "kerncache-gpu hung for 3.0 s"),
        (64, "it gives wrong numbers"),
    ]


def test_if_all_fail_nothing_is_stored(scripted):
    daemon = scripted(plans={"mma": "wrong"})
    with pytest.raises(kerncache.Error, match=r"no config works.*wrong numbers"):
        gemm.tune(daemon.client(), matmul(), configs=tiles(32))
    daemon.script(plans={})
    assert ranking(gemm.tune(daemon.client(), matmul(), configs=tiles(32))) == [(32, "")]


def test_an_impossible_config_is_skipped_with_its_reason(scripted):
    daemon = scripted()
    huge = Config(block_m=128, block_n=256, block_k=128, num_stages=8, num_warps=8)
    result = gemm.tune(daemon.client(), matmul(), configs=[huge, *tiles(32)])
    assert ranking(result)[1] == (
        256,
        "it needs 835584 bytes of shared memory, and the GPU has 232448",
    )

    with pytest.raises(kerncache.Error, match="shared memory") as refusal:
        gemm.tune(daemon.client(), matmul(), configs=[huge])
    assert refusal.value.code == "INVALID_ARGUMENT"
    assert len(daemon.requests("prepare")) == 1


@pytest.mark.parametrize(("added_time", "winner"), [(50, 128), (95, 32)])
def test_a_new_config_measures_only_itself(scripted, added_time, winner):
    daemon = scripted(plans={"64x32x": 90, "64x128x": added_time})
    gemm.tune(daemon.client(), matmul(), configs=tiles(32, 64))
    races = len(daemon.requests("race"))
    result = gemm.tune(daemon.restart().client(), matmul(), configs=tiles(32, 64, 128))
    assert (result.compiled, result.measured, len(result.timings)) == (1, 1, 3)
    assert all(len(race["names"]) == 1 for race in daemon.requests("race")[races:])
    assert f"BLOCK_N {winner}".encode() in result.plan.steps[0].cubin


def test_a_new_shape_reuses_cubins(scripted):
    client = scripted().client()
    assert gemm.tune(client, matmul(m=512), configs=tiles(32, 64)).compiled == 3
    assert gemm.tune(client, matmul(m=640), configs=tiles(32, 64)).compiled == 0


def test_any_difference_that_matters_is_a_miss(scripted):
    daemon = scripted(gpus=["One", "Other"])

    def misses(problem, **options):
        before = len(daemon.requests("prepare"))
        gemm.tune(daemon.client(), problem, configs=tiles(32), **options)
        return len(daemon.requests("prepare")) > before

    rows = {"row_stride": 512, "column_stride": 1}
    fp32 = matmul(dtype="FP32")
    for problem in (
        matmul(),
        matmul(dtype="FP16"),
        fp32,
        Problem(dtype="FP32", matmul=fp32.matmul, allow_tf32=True),
        Problem(dtype="BF16", matmul=fp32.matmul, allow_reduced_precision_reduction=True),
        matmul(b=rows),
        matmul(a=rows | {"row_stride": 520}),
        matmul(a=rows | {"misaligned": True}),
        matmul(batch=2),
        matmul(bias=True),
        matmul(activation="GELU"),
    ):
        assert misses(problem), problem
    assert misses(matmul(), gpu_model="Other")

    assert not misses(matmul(a=rows | {"batch_stride": 7}, batch=1), gpu_model="One")
    assert not misses(Problem(dtype="BF16", matmul=fp32.matmul, allow_tf32=True))
    daemon.script(nvrtc="13.1")
    daemon.restart()
    assert misses(matmul())


@pytest.mark.parametrize(("disturbed_races", "marked"), [(1, False), (99, True)])
def test_a_disturbed_final_is_repeated_or_marked(scripted, disturbed_races, marked):
    daemon = scripted(disturbed=disturbed_races)
    assert gemm.tune(daemon.client(), matmul(), configs=tiles(32)).disturbed == marked
    assert len(daemon.requests("race")) > 1
    assert ("expire_time" in daemon.cli("ls", "--kind", "gemm", "--json").stdout) == marked


def test_refining_walks_towards_a_better_config(scripted):
    plans = {"group=1 ": 80, "group=2 ": 85, "group=4 ": 90, "group=8 ": 95}
    result = gemm.tune(scripted(plans=plans).client(), matmul(8192, 8192, 8192), refine=True)
    assert result.timings[0].config.group_m == 1


def test_triton_configs_are_taken_as_they_are(scripted):
    sizes = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 64, "BLOCK_K": 32, "GROUP_SIZE_M": 4}
    config = types.SimpleNamespace(kwargs=sizes, num_warps=8, num_stages=5)
    daemon = scripted()
    gemm.tune(daemon.client(), matmul(4096, 4096), configs=[config])
    assert daemon.requests("measure")[0]["name"] == "mma 128x64x32 warps=8 stages=5 group=4"


def test_empty_matrices_need_no_gpu_time(scripted):
    daemon = scripted()
    assert not gemm.tune(daemon.client(), matmul(m=0)).plan.steps
    assert [step.entry_point for step in gemm.tune(daemon.client(), matmul(k=0)).plan.steps] == [
        "reduce"
    ]
    assert not daemon.requests("prepare")


def test_bad_problems_are_refused_at_once(scripted):
    daemon = scripted()
    side = {"height": 4, "width": 4}
    conv = Conv2dWeightGrad(
        batch=1, in_channels=1, out_channels=1, input=side, filter=side, dilation=side
    )
    for problem, options, code, message in (
        (Problem(matmul={}), {}, "INVALID_ARGUMENT", "dtype"),
        (Problem(dtype="BF16"), {}, "INVALID_ARGUMENT", "no operation"),
        (matmul(m=-1), {}, "INVALID_ARGUMENT", "m is -1"),
        (matmul(2**30, 2**30, batch=2**30), {}, "INVALID_ARGUMENT", "the limit is"),
        (matmul(a={"row_stride": 2**62}), {}, "INVALID_ARGUMENT", "A would have"),
        (matmul(b={"row_stride": -1}), {}, "INVALID_ARGUMENT", "negative stride"),
        (
            Problem(dtype="FP16", conv2d_weight_grad=conv),
            {},
            "INVALID_ARGUMENT",
            "filter is larger",
        ),
        (matmul(), {"configs": tiles(32) * 257}, "INVALID_ARGUMENT", "257 configs"),
        (matmul(100_000, 100_000), {}, "RESOURCE_EXHAUSTED", "half of the GPU's 80"),
        (matmul(), {"gpu_model": "B200"}, "FAILED_PRECONDITION", "only Scripted H100"),
    ):
        with pytest.raises(kerncache.Error, match=message) as refusal:
            gemm.tune(daemon.client(), problem, **options)
        assert refusal.value.code == code
    assert not daemon.requests("compile")


def test_an_idle_daemon_keeps_no_children(scripted):
    daemon = scripted()
    gemm.tune(daemon.client(), matmul(), configs=tiles(32))
    children = [
        Path(f"/proc/{r['pid']}") for r in daemon.requests("prepare") + daemon.requests("compile")
    ]
    assert all(child.exists() for child in children)
    wait_until(lambda: not any(child.exists() for child in children), "the children to end", 30)


@pytest.mark.parametrize(("late", "starts_early"), [(95, False), (105, True)])
def test_a_winner_that_is_sensitive_to_pdl_comes_with_a_chained_plan(scripted, late, starts_early):
    crowding = "wgmma 64x8x128 warps=4 stages=9 group=32 swap"
    daemon = scripted(plans={"late": late, crowding: 90})
    result = gemm.tune(daemon.client(), matmul(8, 4096, 4096))
    (alone,), (chained,) = result.plan.steps, result.chained_plan.steps
    assert (alone.grid, alone.early_start) == (64, True)
    assert chained.early_start == starts_early
    assert (chained.grid >= 88) == starts_early
    assert not result.chained_plan.prefer_cublas
