"""The jobs that test_neighbors.py runs under --gemms. Takes the name of one of its functions."""

import functools
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import torch
import torch.nn.functional as F
from kerncache.gemm._dispatch import plan_fetcher
from support.gemms import pytorch_alone, settle
from support.hold import Hold
from torch.utils.checkpoint import checkpoint

BF16, GIB = torch.bfloat16, 1 << 30

torch.manual_seed(0)
torch.set_default_device("cuda")
fetcher = plan_fetcher.PlanFetcher()


def serve_even_what_loses():
    plan_fetcher._why_not_serve = lambda *_: ""


def tune(step):
    step()
    torch.cuda.synchronize()
    settle(fetcher)


def served(step):
    """Returns the step's result, and how many of its GEMMs were ours."""
    fetcher.poll(final=True)
    before, result = fetcher.coverage.served, step()
    fetcher.poll(final=True)
    return result, fetcher.coverage.served - before


def randn(*sizes, dtype=BF16):
    return torch.randn(*sizes, dtype=dtype)


def error(result, exact):
    return float((result.double() - exact).norm() / exact.norm())


def checkpointed_router():
    serve_even_what_loses()
    x, gate = randn(4096, 2048).requires_grad_(), randn(128, 2048) * 0.02
    logits = []

    def layer(x):
        logits.append(F.linear(x, gate))
        return logits[-1].float().softmax(-1).square().sum()

    for is_reentrant in False, True:
        gate = gate[8:]
        forward = functools.partial(checkpoint, layer, x, use_reentrant=is_reentrant)
        loss = forward()
        tune(lambda: None)  # The plan arrives between the forward pass and its recomputation.
        assert served(loss.backward)[1] == 0
        assert torch.equal(logits[-1], logits[-2])
        tune(lambda: None)
        loss, count = served(forward)
        assert (count, served(loss.backward)[1]) == (1, 2)
        assert torch.equal(logits[-1], logits[-2])


def first_use():
    serve_even_what_loses()
    hold, a = Hold(), randn(1024, 1024)
    tune(lambda: a @ a)
    with hold(1):
        assert served(lambda: a @ a)[1] == 0
        assert not hold.stream.query()  # So nothing has waited for it.
    time.sleep(0.1)
    assert served(lambda: a @ a)[1] == 1
    with hold(1):
        assert served(lambda: a @ a)[1] == 1
        assert not hold.stream.query()


def gemms_of_training():
    """Yields a name and a step."""
    for m, n, k in (8192, 14336, 4096), (4096, 4096, 4096), (16384, 3072, 768):
        x, w, bias = randn(m, k), randn(n, k), randn(n) if n < m * 1.5 else None
        yield f"{m}x{n}x{k}", lambda x=x, w=w, bias=bias: F.linear(x, w, bias)
    x, w = (randn(rows, 4096).to(torch.float8_e4m3fn) for rows in (8192, 4096))
    scales = torch.ones(8192, 1), torch.ones(1, 4096)
    yield "8192x4096x4096 in FP8", lambda: torch._scaled_mm(x, w.T, *scales, out_dtype=BF16)


def same_sums_beside_a_collective():
    serve_even_what_loses()
    hold = Hold()
    for name, step in gemms_of_training():
        tune(step)
        alone, count = served(step)
        assert count == 1, name
        for blocks in 8, 32, 100:
            with hold(blocks):
                results = [step() for _ in range(3)]
                torch.cuda.current_stream().synchronize()
            assert all(torch.equal(result, alone) for result in results), (name, blocks)


def precision_switches():
    """Needs NVIDIA_TF32_OVERRIDE=0."""
    serve_even_what_loses()
    torch.set_float32_matmul_precision("high")
    images = randn(16, 3, 224, 224, dtype=torch.float), randn(16, 64, 112, 112, dtype=torch.float)
    matrices = randn(2048, 1003, dtype=torch.float), randn(1003, 1001, dtype=torch.float)
    for function, operands in [
        (lambda x, grad: torch.nn.grad.conv2d_weight(x, (64, 3, 5, 5), grad, 2, 2), images),
        (torch.mm, matrices),
    ]:
        tune(step := lambda: function(*operands))  # noqa: B023
        result, count = served(step)
        assert count == 1
        assert error(result, function(*(each.double() for each in operands))) < 2e-5

    a, b = (each.half() for each in matrices)
    tune(lambda: a @ b)
    assert served(lambda: a @ b)[1] == 1
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    assert served(lambda: a @ b)[1] == 0


def growing_job():
    """Grows to all but 1 GiB of the card, while GEMMs small and large wait to be tuned."""
    sizes = (4096, 4096, 4096), (16384, 768, 50257)
    layers = [(randn(m, k), randn(n, k).requires_grad_()) for m, k, n in sizes]
    images, filters = randn(16, 3, 224, 224), randn(64, 3, 5, 5).requires_grad_()

    def step():
        F.conv2d(images, filters, None, 2, 2).sum().backward()
        for x, weight in layers:
            (y := F.linear(x, weight)).backward(y.detach())
        torch.cuda.empty_cache()

    step(), step()
    room, most, growths = torch.cuda.mem_get_info()[0], 0, 0
    while fetcher.poll(final=True):
        step()
        taken = room - torch.cuda.mem_get_info()[0]
        if taken > GIB / 2:  # At the worst moment, and all at once.
            torch.empty(room - GIB, dtype=torch.uint8)
            torch.cuda.empty_cache()
        most, growths = max(most, taken), growths + (taken > GIB / 2)
        time.sleep(0.1)
    print(f"The tuner took at most {most >> 20} MiB.")
    assert growths
    assert any("needs an idle GPU" in why for why in fetcher.coverage.reasons_by_request.values())


def large_outputs():
    """Indices past 2**31, as in a vocabulary's logits."""
    serve_even_what_loses()
    x, w = randn(45056, 64), randn(50257, 64)
    tune(lambda: x @ w.T @ w)
    y, first = served(lambda: x @ w.T)
    z, second = served(lambda: y @ w)
    assert first == second == 1
    assert error(y[-300:], x[-300:].double() @ w.double().T) < 4e-3
    assert error(z[-300:], y[-300:].double() @ w.double()) < 4e-3


def layouts():
    """Operands that autograd and views produce. What lies beside a slice is NaN."""
    serve_even_what_loses()

    def inside(rows, columns, left=1):
        room = torch.full((rows + 2, 224), torch.nan, dtype=BF16)
        return room[1:-1, left : left + columns].normal_()

    cases = {
        "strides of 0": (torch.mm, randn(1, 1).expand(300, 200), randn(200, 136)),
        "a repeated row": (torch.mm, randn(1, 256).expand(300, 256), randn(256, 136)),
        "overlapping rows": (torch.mm, randn(9000).unfold(0, 400, 160), randn(400, 136)),
        "k = 1": (torch.mm, randn(304, 1), randn(1, 136)),
        "n = 1": (torch.addmm, randn(1), randn(304, 264), randn(1, 264).T),
        "aligned slices": (torch.mm, inside(300, 100, 8), inside(136, 100, 8).T),
        "misaligned": (torch.addmm, randn(137)[1:], inside(300, 200), inside(200, 136)),
        "one B for a batch": (torch.bmm, randn(5, 72, 64), randn(1, 64, 88).expand(5, 64, 88)),
        "heads": (torch.bmm, randn(72, 6, 64).transpose(0, 1), randn(64, 6, 88).transpose(0, 1)),
    }
    tune(lambda: [function(*operands) for function, *operands in cases.values()])
    for name, (function, *operands) in cases.items():
        result, count = served(lambda: function(*operands))  # noqa: B023
        assert count == 1, name
        assert error(result, function(*(each.double() for each in operands))) < 4e-3, name

    def outcome(step):
        try:
            return step().tolist()
        except RuntimeError as failure:
            return str(failure)

    (_, a, b), room = cases["a repeated row"], randn(300, 136)
    for step in (
        lambda: torch.mm(a, b, out_dtype=torch.float32),
        lambda: torch.addmm((c := room.clone())[0], a, b, out=c)[:0],
        lambda: torch.addmm(room[0], a[:, :0], b[:0]),
        lambda: torch.mm(a, b, out=room.float()),
    ):
        ours = outcome(step)
        with pytorch_alone(fetcher):
            assert ours == outcome(step)
    assert error(torch.mm(torch._neg_view(a), b), -a.double() @ b.double()) < 4e-3


def graphs_streams_and_threads():
    """Each of these GEMMs has a workspace, and more tiles than the GPU has room for."""
    serve_even_what_loses()
    x, w1, w2 = randn(8195, 1003), randn(1003, 1001) / 32, randn(1001, 1003) / 32

    def chain():
        y = x
        for _ in range(3):
            y = (y @ w1 @ w2).add_(x)
        return y

    tune(chain)
    expected, count = served(chain)
    graphs, captured = [torch.cuda.CUDAGraph() for _ in range(2)], []
    for graph in graphs:
        with torch.cuda.graph(graph):
            captured.append(chain())
    torch.cuda.empty_cache()
    junk, right = [torch.full((1 << 19,), torch.nan) for _ in range(40)], []
    torch.cuda.synchronize()

    def work(step):
        with torch.cuda.stream(torch.cuda.Stream()):
            right.append(all(torch.stack([step().eq(expected).all() for _ in range(100)]).tolist()))

    replays = [lambda g=g, y=y: g.replay() or y for g, y in zip(graphs, captured, strict=True)]
    threads = [threading.Thread(target=work, args=[step]) for step in (chain, chain, *replays)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert (count, right) == (6, [True] * 4)
    assert all(each.isnan().all() for each in junk)


def tf32_rounding_and_padding_rows():
    """Truncating to TF32 would shrink every result. Rows past the last group may hold anything."""
    serve_even_what_loses()
    torch.set_float32_matmul_precision("high")
    a, b = torch.rand(2048, 2048), torch.rand(2048, 2048)
    tune(lambda: a @ b.T)
    result, count = served(lambda: a @ b.T)
    assert count == 1
    assert abs((result / (a.double() @ b.double().T)).mean() - 1) < 5e-5

    grad, x = randn(1024, 256), randn(1024, 512)
    ends = torch.tensor([0, 200, 200, 704], dtype=torch.int32)
    grad[704:], x[704:] = torch.nan, torch.nan
    for _ in range(2):  # The second is the trial.
        tune(lambda: torch._grouped_mm(grad.T, x, ends))
    bounds = zip([0, *ends.tolist()], ends.tolist(), strict=False)
    exact = torch.stack([grad[i:j].double().T @ x[i:j].double() for i, j in bounds])
    assert error(torch._grouped_mm(grad.T, x, ends), exact) < 4e-3


def part_of_the_gpu():
    from torch.cuda.green_contexts import GreenContext

    serve_even_what_loses()
    x, w = randn(16, 14336), randn(4096, 14336)
    tune(step := lambda: F.linear(x, w))
    assert served(step)[1] == 1
    torch._C._set_sm_carveout_experimental(16)
    assert served(step)[1] == 0
    torch._C._set_sm_carveout_experimental(None)
    green = GreenContext.create(num_sms=32, device_id=0)
    green.set_context()
    assert served(step)[1] == 0
    green.pop_context()
    assert served(step)[1] == 1


def other_device():
    w, grad = randn(16, 8, 3, 3).to("cuda:1"), randn(4, 16, 30, 30).to("cuda:1")
    result = torch.nn.grad.conv2d_input((4, 8, 32, 32), w, grad)
    with pytorch_alone(fetcher):
        assert torch.equal(result, torch.nn.grad.conv2d_input((4, 8, 32, 32), w, grad))


globals()[sys.argv[1]]()
