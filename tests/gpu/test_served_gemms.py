"""--gemms on a real GPU, against float64. cuBLAS is slow on odd sizes, so those are ours."""

import functools
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from kerncache import Client, gemm
from kerncache.gemm import Config
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from kerncache.gemm._native import EntryFlag
from kerncache.gemm._ranges import range_around
from kerncache.gemm._signature import FIELD_M, MatmulSignature, Request
from kerncache.v1 import tuner_pb2
from support import fp8
from support.daemon import BIN_DIR, wait_until
from support.gemms import gpu_daemon, pytorch_alone, settle

pytestmark = pytest.mark.gpu
M, N, K = 2048, 1001, 1003


@pytest.fixture(scope="module")
def daemon():
    with gpu_daemon() as started:
        yield started


@pytest.fixture
def fetcher(daemon, monkeypatch, request):
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    monkeypatch.setenv("KERNCACHE_LABEL", request.node.name)
    started = PlanFetcher()
    yield started
    started.finish()
    started.dispatcher.detach()


def randn(*sizes, dtype=torch.bfloat16):
    return torch.randn(*sizes, device="cuda", dtype=dtype)


def error(result, expected):
    return float((result.detach().double() - expected.detach()).norm() / expected.detach().norm())


def served_by(fetcher, step):
    """Returns the step's result once it has its plans, and how many of its products were ours."""
    for _ in range(3):  # Plans are loaded by a step that finds the GPU idle.
        step()
        torch.cuda.synchronize()
        settle(fetcher)
    before = fetcher.coverage.served
    result = step()
    settle(fetcher)
    return result, fetcher.coverage.served - before


@pytest.mark.parametrize("way", ["eager", "autocast", "default", "reduce-overhead"])
def test_a_layer_trains_on_our_kernels(fetcher, way):
    dtype = torch.float32 if way == "autocast" else torch.bfloat16
    operands = [randn(*sizes).to(dtype).requires_grad_() for sizes in ((M, K), (N, K), (N,))]
    gradient = randn(M, N)

    def step(linear=F.linear):
        with torch.autocast("cuda", torch.bfloat16, enabled=way == "autocast"):
            y = linear(*operands)
        return y.clone(), *torch.autograd.grad(y, operands, gradient)

    results, served = served_by(fetcher, step)
    if way not in ("eager", "autocast"):
        with torch._inductor.config.patch(shape_padding=False, comprehensive_padding=False):
            compiled = torch.compile(lambda *given: F.linear(*given), mode=way)
            for _ in range(3):  # The third replays what the second has captured.
                step(compiled)
            with torch.profiler.profile() as profile:
                results = [each.clone() for each in step(compiled)]
                torch.cuda.synchronize()
        served = sum(event.name == "multiply" for event in profile.events())
    assert served == 3

    doubles = [each.detach().double().requires_grad_() for each in operands]
    y = F.linear(*doubles)
    with pytorch_alone(fetcher):
        plain = step()
    exact = y, *torch.autograd.grad(y, doubles, gradient.double())
    for ours, theirs, expected in zip(results, plain, exact, strict=True):
        assert error(ours, expected) <= 1.05 * error(theirs, expected)


def test_batches_and_given_outputs(fetcher):
    a, b, out = randn(4, 515, K), randn(4, K, N), randn(4, 515, N)
    result, served = served_by(fetcher, lambda: (a @ b, torch.bmm(a, b, out=out))[0])
    assert served == 2
    assert torch.equal(result, out)
    assert error(out, a.double() @ b.double()) < 4e-3


def test_what_is_unusual_is_left_to_pytorch(fetcher):
    a, b, bias = randn(M, K), randn(N, K).T, randn(N)
    assert served_by(fetcher, lambda: (a @ b, torch.addmm(bias, a, b)))[1] == 2

    def deterministic():
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            return a @ b
        finally:
            torch.use_deterministic_algorithms(False)

    for step in (
        deterministic,
        lambda: torch.addmm(bias, a, b, alpha=2),
        lambda: torch.addmm(bias.repeat(M, 1), a, b),
        lambda: torch.mm(a, b, out=a.new_empty(0)),
        lambda: torch.mm(a, b, out=a.new_empty(N, M).T),
        lambda: a[:0] @ b,
    ):
        result, served = served_by(fetcher, step)
        with pytorch_alone(fetcher):
            assert torch.equal(result, step())
        assert served == 0
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        a @ a


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_weight_gradient_benchmarks_cudnn(fetcher, layout):
    x, weight = (randn(*s).to(memory_format=layout) for s in ((16, 3, 224, 224), (64, 3, 5, 5)))
    gradient = randn(16, 64, 112, 112).to(memory_format=layout)

    def step(dtype=torch.bfloat16):
        operands = [
            each.detach().to(dtype).requires_grad_() for each in (x, weight, weight[:, 0, 0, 0])
        ]
        return torch.autograd.grad(F.conv2d(*operands, 2, 2), operands, gradient.to(dtype))

    results, served = served_by(fetcher, step)
    assert set(fetcher.coverage.reasons_by_request.values()) <= {"", "cuDNN is as fast"}
    assert served == 1 or layout == torch.channels_last
    with pytorch_alone(fetcher):
        for ours, expected in zip(results, step(torch.float64), strict=True):
            assert error(ours, expected) < 6e-3
        assert results[1].stride() == step()[1].stride()


def wgmma(m, n, **rest):
    return Config(family="WGMMA", block_m=m, block_n=n, block_k=64, **rest)


@pytest.mark.parametrize(
    ("layout", "size", "others", "config"),
    [
        ("nt", 16, (264, 520), wgmma(64, 16, swap_operands=True, split_k=2, cluster_k=2)),
        ("nt", 64, (264, 520), wgmma(128, 64, swap_operands=True, cluster_m=2, split_k=2)),
        ("nt", 1000, (71, 203), wgmma(128, 48, cluster_n=2)),
        ("nn", 200, (520, 264), wgmma(128, 256, cluster_m=2)),
        ("nn", 3000, (1024, 72), wgmma(64, 64, ping_pong=True)),
        ("tn", 1000, (131, 203), wgmma(64, 64, split_k=2)),
        ("nt", 200, (70, 203), Config(block_m=32, block_n=32, block_k=32, split_k=2)),
        ("tn", 200, (136, 72), Config(block_m=32, block_n=32, block_k=32)),
    ],
)
def test_one_plan_serves_every_size_of_its_range(fetcher, daemon, layout, size, others, config):
    if config.family == Config.WGMMA and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    n, k = others

    def operands(size):
        if layout == "tn":
            return randn(size, n).T, randn(size, k)
        return randn(size, k), randn(n, k).T if layout == "nt" else randn(k, n)

    fetcher.finish()
    plans = fetcher.dispatcher.plans
    torch.mm(*operands(size))
    ((usage,),) = plans.take_usage()
    request = range_around(usage.signature, usage.open_field)
    plan = gemm.tune(daemon.client(), request.problem(), configs=[config]).plan
    plans.install(request, plan, EntryFlag.AT_ONCE)

    least, most = request.least, request.signature[request.open_field]
    for each in {least, most, *random.Random(0).sample(range(least, most), 12)}:
        a, b = operands(each)
        rows = a.shape[0]
        padded = torch.full((rows + 300, b.shape[1]), 7.0, device="cuda", dtype=a.dtype)
        torch.mm(a, b, out=padded[:rows])
        assert error(padded[:rows], a.double() @ b.double()) < 4e-3, each
        assert (padded[rows:] == 7).all(), each
        assert [usage.served for part in plans.take_usage() for usage in part] == [1], each


JOB = f"""
import kerncache; kerncache.enable()  # As kerncache.pth would, were the package installed.
import torch
a, b = torch.randn({M}, {K}).bfloat16().cuda(), torch.randn({K}, 1005).bfloat16().cuda()
expected = a.double() @ b.double()
a @ b
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    c = a @ b
graph.replay()
assert (c - expected).norm() < 4e-3 * expected.norm()
"""


def test_the_next_start_captures_our_kernels(daemon):
    def run():
        command = [BIN_DIR / "kerncache", "run", "--gemms", "--", sys.executable, "-c", JOB]
        ended = subprocess.run(command, env=daemon.environment(), text=True, capture_output=True)
        assert ended.returncode == 0, ended.stderr
        return re.search(r"(\d+ of \d+) products on tuned kernels", ended.stderr)[1]

    assert run() == "0 of 3"
    assert "left to PyTorch: its tuning job had not ended" in daemon.cli("why").stdout
    tuner = daemon.stub("Tuner")
    wait_until(lambda: not tuner.ListJobs(tuner_pb2.ListJobsRequest()).jobs, "the jobs to end")
    assert run() == "2 of 3"


def test_cublas_can_be_captured_for_a_size_that_it_has_never_run(fetcher):
    x, weight, bias = randn(40, 72), randn(88, 72), randn(88)
    fetcher.finish()
    with pytorch_alone(fetcher):
        expected = F.linear(x.double(), weight.double(), bias.double())
    fields = 0, 0, 1, 1, 1, 40, 88, 72, 0, 72, 1, 0, 0, 1, 72, 0, 1
    request = Request.only(MatmulSignature(*fields), FIELD_M)
    with Client() as client:
        plan = gemm.tune(client, request.problem()).plan
    fetcher.dispatcher.plans.install(request, plan, EntryFlag.EAGER_ONLY | EntryFlag.AT_ONCE)

    def warm_up_and_capture():  # In a new thread, which has no handle for cuBLAS yet.
        assert error(F.linear(x, weight, bias), expected) < 4e-3
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = F.linear(x, weight, bias)
        graph.replay()
        assert error(y, expected) < 4e-3

    with ThreadPoolExecutor() as pool:
        pool.submit(warm_up_and_capture).result()
    ((usage,),) = fetcher.dispatcher.plans.take_usage()
    assert (usage.calls, usage.served) == (2, 1)


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_scaled_products_get_a_verdict_and_stay_right(fetcher, scaling):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    a, b = fp8.operands(16, 6144, 4096, device="cuda")
    scales = fp8.scales(a, b, scaling)
    expected = torch.mm(*fp8.in_float64(a, b, *scales, scaling))
    result, served = served_by(
        fetcher, lambda: torch._scaled_mm(a, b, *scales, out_dtype=torch.bfloat16)
    )
    assert error(result, expected) < 6e-3
    (verdict,) = fetcher.coverage.reasons_by_request.values()
    assert (verdict, served) in (("", 1), ("cuBLAS is as fast", 0))
    named = functools.partial(fp8.with_recipes, a, b, *scales, scaling)
    with pytorch_alone(fetcher):
        assert error(named(), expected) < 6e-3
    again, served_again = served_by(fetcher, named)
    assert served_again == served and torch.equal(again, result)


def test_a_grouped_product_is_right_during_its_trial_and_after(fetcher):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    rng = random.Random(0)
    a, b = fp8.operands(512, 1536, 2048, [torch.bfloat16] * 2, (32,), "cuda")
    for _ in range(8):
        ends = fp8.random_ends(rng, 32, 512, "cuda")
        with torch.no_grad():
            assert error(torch._grouped_mm(a, b, ends), fp8.grouped_product(a, b, ends)) < 4e-3
        settle(fetcher)
    assert fetcher.coverage.served >= 5
