"""kerncache.torch's FP8 and grouped products on sm_90, against float64."""

import os
import random

import kerncache.torch as kt
import pytest
import torch
from kerncache.gemm import Config, _fp8_and_grouped, _plan_cache
from support import fp8
from support.fp8 import E4M3, E5M2
from support.gemms import assert_close, hopper_daemon, pretend_hopper, recorded_launches

pytestmark = pytest.mark.gpu
EMULATED = "EMULATED_GPU" in os.environ
DEVICE = "cpu" if EMULATED else "cuda"
CASES = int(os.environ.get("GEMM_CASES", 2 if EMULATED else 8))
LARGEST = 400 if EMULATED else 1600


@pytest.fixture(scope="module")
def daemon():
    with hopper_daemon() as started:
        yield started


@pytest.fixture(autouse=True)
def launches(daemon, monkeypatch):
    if EMULATED:
        monkeypatch.setattr(_fp8_and_grouped, "is_on_hopper", lambda tensor: True)
        pretend_hopper("", monkeypatch.setattr)
    torch.manual_seed(0)
    yield from recorded_launches(daemon, monkeypatch)


def use(*configs):
    kt.configure(configs=configs, allow_cublas=False)


def plain_config(family, size):
    return Config(family=family, block_m=64, block_n=32, block_k=128 // size)


def use_random_configs(rng, family, size):
    """One that always works, and some that the daemon checks too unless they are impossible."""
    teams = [{}, {"cluster_m": 2}, {"cluster_n": 2}, {"ping_pong": True}, {"num_stages": 2}]
    teams += [{"cluster_k": 2}, {"split_k": 3}] * (family == "FP8")
    configs = [
        Config(
            family=family,
            block_m=rng.choice([64, 64, 128, 128, 192, 256]),
            block_n=rng.choice([8, 24, 48, 64, 112, 128, 160, 256]),
            block_k=rng.choice([128, 128, 128, 256]) // size,
            swap_operands=rng.random() < 0.3,
            **rng.choice(teams),
        )
        for _ in range(2)
    ]
    use(*configs, plain_config(family, size))


def random_sizes(rng):
    m, n, k = (
        rng.choice(
            [rng.randint(1, 9), rng.randint(10, LARGEST), 16 * rng.randint(2, LARGEST // 16)]
        )
        for _ in "mnk"
    )
    return m, n + 16 * (m * n < 32), k  # Too few results have no typical error.


def tolerance(fast):
    return 2e-2 if fast else 6e-3


@pytest.mark.emulated
@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_random_scaled_products(launches, scaling):
    rng = random.Random(scaling)
    for _ in range(CASES):
        m, n, k = random_sizes(rng)
        a, b = fp8.operands(m, n, k, rng.choices([E4M3, E5M2], k=2), device=DEVICE)
        scale_a, scale_b = fp8.scales(a, b, scaling)
        if rng.random() < 0.5:
            scale_a, scale_b = scale_a.contiguous(), scale_b.contiguous()
        dtype, fast = rng.choice([torch.bfloat16, torch.half, torch.float]), rng.random() < 0.4
        bias = torch.randn(n, dtype=dtype, device=DEVICE) if rng.random() < 0.5 else None
        use_random_configs(rng, "FP8", 1)
        result = kt.scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=dtype, use_fast_accum=fast)
        expected = torch.mm(*fp8.in_float64(a, b, scale_a, scale_b, scaling))
        assert result.dtype == dtype
        assert_close(result, expected + (0 if bias is None else bias), tolerance(fast), (m, n, k))
    assert len(launches) == CASES


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("scaling", "k", "extra_columns", "tile"),
    [
        ("block", 384, 0, {"block_m": 256, "block_n": 128, "cluster_n": 2}),
        ("block", 128, 3, {"block_m": 128, "block_n": 80, "num_stages": 2}),
        ("row", 256, 8, {"block_m": 192, "block_n": 96, "swap_operands": True}),
    ],
)
def test_a_tile_stored_during_the_next_keeps_its_own_bias(
    launches, scaling, k, extra_columns, tile
):
    m, n = (500, 640 + extra_columns) if EMULATED else (3000, 4096 + extra_columns)
    a, b = fp8.operands(m, n, k, device=DEVICE)
    scales = fp8.scales(a, b, scaling)
    bias = 10 * torch.randn(n, dtype=torch.bfloat16, device=DEVICE)
    use(Config(family="FP8", block_k=128, **tile))
    result = kt.scaled_mm(a, b, *scales, bias, out_dtype=torch.bfloat16)
    assert_close(result, torch.mm(*fp8.in_float64(a, b, *scales, scaling)) + bias)
    assert len(launches) == 1


@pytest.mark.emulated
@pytest.mark.parametrize("divides_k", [False, True])
@pytest.mark.parametrize("scaling", ["row", "block"])
def test_random_scaled_groups(launches, scaling, divides_k):
    rng = random.Random(f"{scaling} {divides_k}")
    for _ in range(CASES):
        sizes, groups, fast = random_sizes(rng), rng.choice([1, 3, 8, 37]), rng.random() < 0.4
        dtypes = rng.choices([E4M3, E5M2], k=2)
        given, expected = fp8.scaled_grouped_case(
            rng, *sizes, groups, scaling, divides_k, dtypes, DEVICE
        )
        dtype = rng.choice([torch.bfloat16, torch.bfloat16, torch.float])
        use_random_configs(rng, "GROUPED", 1)
        result = kt.scaled_grouped_mm(*given, out_dtype=dtype, use_fast_accum=fast)
        assert_close(result, expected, tolerance(fast), (sizes, groups))
    assert len(launches) == CASES


@pytest.mark.emulated
@pytest.mark.parametrize("transposed", [False, True])
def test_random_experts_and_their_gradients(launches, transposed):
    rng = random.Random(transposed)
    for _ in range(CASES):
        (m, n, k), groups = random_sizes(rng), rng.choice([2, 5, 33])
        k += 16 * (m * k < 32)
        a, b = fp8.operands(m, n, k, [torch.bfloat16] * 2, (groups,), DEVICE)
        given = a.requires_grad_(), (b if transposed else b.contiguous()).requires_grad_()
        exact = [each.detach().double().requires_grad_() for each in given]
        ends = fp8.random_ends(rng, groups, m, DEVICE)
        grad = torch.randn(m, n, dtype=torch.bfloat16, device=DEVICE)
        use_random_configs(rng, "GROUPED", 2)
        result, expected = kt.grouped_mm(*given, ends), fp8.grouped_product(*exact, ends)
        for ours, theirs in zip(
            (result, *torch.autograd.grad(result, given, grad)),
            (expected, *torch.autograd.grad(expected, exact, grad.double())),
            strict=True,
        ):
            assert_close(ours, theirs, case=(m, n, k, groups))
    assert len(launches) == 3 * CASES


@pytest.mark.emulated
@pytest.mark.parametrize("kind", ["rows", "k", "blocks"])
def test_one_plan_serves_many_token_counts(launches, monkeypatch, kind):
    rng = random.Random(kind)
    use(plain_config("GROUPED", 1 if kind == "blocks" else 2))
    monkeypatch.setattr(_plan_cache, "FEW_SIZES", 1)
    for tokens in (70, 65, 256, 131, 200):
        if kind == "blocks":
            given, expected = fp8.scaled_grouped_case(
                rng, tokens, 48, 272, 3, "block", False, device=DEVICE
            )
            result = kt.scaled_grouped_mm(*given)
        else:
            a, b = fp8.operands(tokens, 48, 40, [torch.bfloat16] * 2, (3,), DEVICE)
            if kind == "k":
                a, b = a.T, torch.randn(tokens, 48, dtype=a.dtype, device=DEVICE)
            ends = fp8.random_ends(rng, 3, tokens, DEVICE)
            result, expected = kt.grouped_mm(a, b, ends), fp8.grouped_product(a, b, ends)
        assert_close(result, expected, tolerance(fast=False), tokens)
    assert launches[0] != launches[1] == launches[2] == launches[3] == launches[4]


@pytest.mark.emulated
@pytest.mark.parametrize("divides_k", [False, True])
def test_bad_offsets_count_as_the_nearest_good_ones(launches, monkeypatch, divides_k):
    a, b = fp8.operands(100, 48, 40, [torch.bfloat16] * 2, (4,), DEVICE)
    if divides_k:
        a, b = a.T, torch.randn(100, 48, dtype=a.dtype, device=DEVICE)
    shape, guard = ((4, 40, 48) if divides_k else (100, 48)), 1 << 14
    memory = a.new_empty(2 * guard + torch.Size(shape).numel())
    monkeypatch.setattr(
        _fp8_and_grouped.Gemm, "new_output", lambda _: memory[guard:-guard].view(shape)
    )
    use(plain_config("GROUPED", 2))
    for given, good in [
        ([-7, 60, 30, 2**31 - 1], [0, 60, 60, 100]),
        ([500, 400, 0, -(2**31)], [100] * 4),
        ([0, 13, 13, 41], [0, 13, 13, 41]),
        ([0] * 4, [0] * 4),
    ]:
        memory.fill_(torch.inf)
        kt.grouped_mm(a, b, torch.tensor(given, dtype=torch.int32, device=DEVICE))
        expected = fp8.grouped_product(a, b, torch.tensor(good)).flatten()
        assert torch.allclose(memory[guard:][: len(expected)].double(), expected, 0.01, 0.01)
        assert int(memory.isfinite().sum()) == len(expected)
    assert len(launches) == 4


@pytest.mark.emulated
def test_a_group_of_k_sees_nothing_of_its_neighbors(launches):
    a, b = (torch.randn(100, size, dtype=torch.bfloat16, device=DEVICE) for size in (40, 48))
    a[:13] = b[41:] = torch.nan
    ends = torch.tensor([13, 13, 41, 90], dtype=torch.int32, device=DEVICE)
    use(plain_config("GROUPED", 2))
    assert_close(kt.grouped_mm(a.T, b, ends)[1:3], fp8.grouped_product(a.T, b, ends)[1:3])
    assert launches


def test_a_cuda_graph_follows_its_offsets(launches):
    rng = random.Random(0)
    a, b = fp8.operands(2000, 512, 256, [torch.bfloat16] * 2, (16,), DEVICE)
    ends = fp8.random_ends(rng, 16, 2000, DEVICE)
    kt.grouped_mm(a, b, ends)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kt.grouped_mm(a, b, ends)
    for _ in range(3):
        ends.copy_(fp8.random_ends(rng, 16, 2000, DEVICE))
        graph.replay()
        assert_close(result, fp8.grouped_product(a, b, ends))
    assert len(launches) == 2


@pytest.mark.parametrize(("block_n", "m", "is_served"), [(8, 16384, False), (32, 64, True)])
def test_a_kernel_is_served_only_after_it_has_beaten_pytorch(launches, block_n, m, is_served):
    a, b = fp8.operands(m, 2048, 2048, [torch.bfloat16] * 2, (4,), DEVICE)
    ends = fp8.random_ends(random.Random(0), 4, m, DEVICE)
    kt.configure(configs=[Config(family="GROUPED", block_m=64, block_n=block_n, block_k=64)])
    with torch.no_grad():
        for _ in range(2):
            assert_close(kt.grouped_mm(a, b, ends), fp8.grouped_product(a, b, ends))
    assert len(launches) == is_served


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_the_daemon_benchmarks_cublas(daemon, scaling):
    said = daemon.cli("tune", "512x1024x2048", "--dtype", "e4m3", "--scaling", scaling).stdout
    assert "x cuBLAS" in said
    assert "SKIPPED" not in said
