"""kerncache.torch on a real GPU, against float64."""

import itertools
import random

import kerncache.torch as kt
import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from kerncache.gemm import Config
from kerncache.torch import _matmul
from support.daemon import wait_until
from support.flags import flag
from support.gemms import assert_close, recorded_launches

pytestmark = pytest.mark.gpu
needs_sm90 = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_capability() != (9, 0), reason="needs sm_90"
)

# Each is a dtype, whether TF32 is on, and the relative error that rounding explains.
PRECISIONS = [
    (torch.bfloat16, False, 4e-3),
    (torch.float16, False, 5e-4),
    (torch.float32, True, 8e-4),
    (torch.float32, False, 3e-6),
]
ACTIVATIONS = ["none", "relu", "gelu", "gelu_tanh", "silu"]


@pytest.fixture(autouse=True)
def launches(start_daemon, monkeypatch):
    yield from recorded_launches(start_daemon(gpus="0"), monkeypatch)


@pytest.fixture(params=PRECISIONS, ids=["bf16", "fp16", "tf32", "fp32"])
def precision(request):
    dtype, tf32, tolerance = request.param
    with (
        flag(torch.backends.cuda.matmul, "fp32_precision", "tf32" if tf32 else "ieee"),
        flag(torch.backends.cudnn.conv, "fp32_precision", "tf32" if tf32 else "ieee"),
    ):
        yield dtype, tolerance


def random_configs(rng, dtype):
    """One that always works, and some that the daemon checks too unless they are impossible."""
    configs = [Config(block_m=16, block_n=16, block_k=16, num_warps=1, split_k=1)]
    configs.append(
        Config(
            block_m=rng.choice([16, 32, 64, 128]),
            block_n=rng.choice([16, 48, 64, 128]),
            block_k=rng.choice([16, 32, 64]),
            num_warps=rng.choice([2, 4, 8]),
            num_stages=rng.randint(2, 4),
            split_k=rng.choice([0, 1, 3]),
        )
    )
    for _ in range(2):
        team = rng.choice(
            [
                {},
                {"cluster_m": 2},
                {"cluster_n": 2},
                {"cluster_k": 2},
                {"split_k": 3},
                {"ping_pong": True},
            ]
        )
        configs.append(
            Config(
                family="WGMMA",
                block_m=rng.choice([64, 64, 128, 192]),
                block_n=rng.choice([8, 24, 48, 64, 112, 160]),
                block_k=rng.choice([128, 256]) // dtype.itemsize,
                swap_operands=rng.random() < 0.3,
                **team,
            )
        )
    return configs


def random_operand(rng, batch, rows, columns, transposed, dtype):
    """A view that may be padded, offset, or shared by all batches."""
    lines, length = (columns, rows) if transposed else (rows, columns)
    offset, padding = rng.choice([(0, 0), (0, 0), (0, -length % 8), (8, 16), (1, 2)])
    batches = rng.choice([batch, batch, [1] * len(batch)])
    memory = torch.randn(*batches, lines, offset + length + padding, device="cuda", dtype=dtype)
    view = memory[..., offset : offset + length].expand(*batch, lines, length)
    return view.mT if transposed else view


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_random_products(launches, precision, layout):
    dtype, tolerance = precision
    rng = random.Random(f"{precision} {layout}")
    torch.manual_seed(0)
    cases = [*itertools.product(ACTIVATIONS, [True, False], [[]]), *[("none", False, [3])] * 3]
    for activation, has_bias, batch in cases:
        m, n, k = (
            rng.choice([rng.randint(1, 9), rng.randint(10, 700), 8 * rng.randint(2, 200)])
            for _ in "mnk"
        )
        n += 8 * (m * n < 16)  # Too few results have no typical error.
        a = random_operand(rng, batch, m, k, layout[0] == "t", dtype)
        b = random_operand(rng, batch, k, n, layout[1] == "t", dtype)
        bias = torch.randn(n, device="cuda", dtype=dtype) if has_bias else None
        kt.configure(configs=random_configs(rng, dtype), allow_cublas=False)
        result = kt.mm(a, b) if batch else kt.linear(a, b.T, bias, activation=activation)
        sums = a.double() @ b.double() + (bias.double() if has_bias else 0)
        case = m, n, k, a.stride(), b.stride(), activation
        assert_close(result, _matmul.ACTIVATIONS[activation](sums), tolerance, case)
    assert len(launches) == len(cases)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_random_weight_gradients(launches, precision, layout):
    dtype, tolerance = precision
    rng = random.Random(f"{precision} {layout}")
    torch.manual_seed(0)
    for case, channels in enumerate([64, 3, 8, 21, 64, 128, 64, 64]):
        geometry = [[rng.randint(low, low + 2 * (case > 0)) for _ in "hw"] for low in (1, 0, 1)]
        weight = [rng.randint(8, 140), channels, *(rng.randint(1, 1 + min(case, 3)) for _ in "rs")]
        x = torch.randn(rng.randint(3, 6), channels, rng.randint(19, 30), rng.randint(19, 30))
        grad = torch.randn_like(F.conv2d(x, torch.zeros(weight), None, *geometry))
        x, grad = (t.to("cuda", dtype, memory_format=layout) for t in (x, grad))
        im2col = Config(family="WGMMA", block_m=64, block_n=64, block_k=64, split_k=1 + case % 3)
        kt.configure(configs=[im2col, *random_configs(rng, dtype)])
        result = kt.conv2d_weight_grad(x, weight, grad, *geometry)
        expected = torch.nn.grad.conv2d_weight(
            x.cpu().double(), weight, grad.cpu().double(), *geometry
        )
        assert result.is_contiguous(memory_format=layout)
        assert_close(result.cpu(), expected, tolerance, (x.shape, weight, geometry))
    assert len(launches) == 8


def bf16(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


@needs_sm90
@pytest.mark.parametrize("swap", [False, True], ids=["plain", "swapped"])
def test_blocks_with_several_large_tiles_store_them_all(launches, swap):
    """They hold results back for the next tile's steps, of which there may be too few."""
    torch.manual_seed(0)
    tiles = [(128, 256, False), (192, 184, False), (256, 136, False), (128, 120, True)]
    cases = list(itertools.product(tiles, [40, 192, 520], [3000, 3001]))
    for (block_m, block_n, ping_pong), k, n in cases:
        sizes = {"block_m": block_m, "block_n": block_n, "block_k": 64}
        config = Config(family="WGMMA", swap_operands=swap, ping_pong=ping_pong, **sizes)
        kt.configure(configs=[config], allow_cublas=False)
        x, weight, bias = bf16(4099, k), bf16(n, k), bf16(n) * 8
        expected = F.linear(x.double(), weight.double(), bias.double())
        assert_close(kt.linear(x, weight, bias), expected, case=(config, k, n))
    assert len(launches) == len(cases)


@needs_sm90
@pytest.mark.parametrize("team", [{"cluster_m": 2, "cluster_n": 4}, {"cluster_k": 2}], ids=str)
def test_no_block_leaves_its_cluster_too_soon(launches, team):
    """With so little to store, blocks finish right after they last reach into one another."""
    config = Config(family="WGMMA", block_m=64, block_n=8, block_k=128, **team)
    kt.configure(configs=[config], allow_cublas=False)
    a, b = bf16(100, 200), bf16(200, 300)
    expected, graph = kt.mm(a, b), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(500):
            result = kt.mm(a, b)
    for _ in range(200):
        graph.replay()
    assert torch.equal(result, expected)
    assert len(launches) == 501


def test_a_split_sum_is_the_same_every_time(launches):
    a, b = bf16(48, 100_000), bf16(100_000, 72)
    results = [kt.mm(a, b) for _ in range(20)]
    assert_close(results[0], a.double() @ b.double())
    assert all(torch.equal(result, results[0]) for result in results)
    assert len(launches) == 20


def test_each_product_of_a_chain_sees_the_one_before(launches):
    """Kernels start before the previous one ends, and the allocator reuses their memory."""
    start, weights = bf16(16, 1024), [bf16(1024, 1024) / 32 for _ in range(4)]

    def chain(pause):
        x = start
        for weight in weights * 8:
            x = kt.linear(x, weight)
            pause()
        return x

    expected, graph = chain(torch.cuda.synchronize), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = chain(lambda: None)
    for _ in range(10):
        graph.replay()
        assert torch.equal(result, expected)
    assert len(launches) == 64


def test_pytorch_carries_on_until_the_kernel_is_ready(launches):
    kt.configure(max_wait=0, allow_cublas=False)
    a, b = bf16(100, 200), bf16(200, 300)
    assert torch.equal(kt.mm(a, b), a @ b)
    assert not launches
    wait_until(lambda: kt.mm(a, b).is_cuda and launches, "our kernel to run")


def test_without_a_daemon_pytorch_computes(launches, monkeypatch):
    monkeypatch.setenv("KERNCACHE_ENDPOINT", "unix:/nonexistent/grpc.sock")
    a, b = bf16(100, 200), bf16(200, 300)
    assert torch.equal(kt.mm(a, b), a @ b)
    assert not launches


def test_the_callers_stream_is_used(launches):
    a, b, stream = bf16(256, 256), bf16(256, 256), torch.cuda.Stream()
    expected = kt.mm(a + 1, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        result = kt.mm(a.add_(1), b)
    torch.cuda.synchronize()
    assert torch.equal(result, expected)
    assert len(launches) == 2


def test_a_cuda_graph_may_capture_the_first_call(launches):
    a, b, graph = bf16(100, 333), bf16(333, 77), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kt.mm(a, b)
    a.normal_()
    graph.replay()
    assert_close(result, a.double() @ b.double())
    assert len(launches) == 1


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients(launches, compiled):
    inputs = [t.requires_grad_() for t in (bf16(2, 64, 256), bf16(128, 256) / 16, bf16(128))]
    exact = [t.detach().double().requires_grad_() for t in inputs]
    linear = torch.compile(kt.linear, fullgraph=True) if compiled else kt.linear
    grad = bf16(2, 64, 128)
    linear(*inputs, activation="silu").backward(grad)
    F.silu(F.linear(*exact)).backward(grad.double())
    for ours, theirs in zip(inputs, exact, strict=True):
        assert_close(ours.grad, theirs.grad, 1e-2)
    assert len(launches) == 3


def test_inductor_weighs_our_kernel(launches, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    a, b = bf16(2047, 2047), bf16(2047, 2047)
    compiled = torch.compile(lambda x, y: x @ y)
    with torch._inductor.config.patch(external_matmul=[], shape_padding=False):
        kt.offer_to_inductor()
        compiled(a, b)
    launches.clear()
    assert_close(compiled(a, b), a.double() @ b.double())
    assert len(launches) == 1
