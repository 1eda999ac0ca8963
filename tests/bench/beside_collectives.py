"""Times what --gemms serves beside PyTorch, while a stand-in for NCCL holds some multiprocessors.

Needs nvcc, and an otherwise idle GPU of sm_90. support/gpu_timing.py has the method. A plan that is
served only outside CUDA graphs is timed in eager calls.
"""

import argparse
import contextlib
import csv
import functools
import os
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
import torch.nn.functional as F
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from support import fp8
from support.gemms import gpu_daemon, pytorch_alone, settle
from support.gpu_timing import ROUNDS, capture, operand_sets, timed
from support.hold import Hold

HELD = 0, 8, 16, 32
BF16 = torch.bfloat16


def randn(*shapes):
    return tuple(torch.randn(shape, device="cuda", dtype=BF16) for shape in shapes)


def scaled(m, n, k):
    a, b = fp8.operands(m, n, k, device="cuda")
    return a, b, *fp8.scales(a, b, "row")


def grouped(groups, m, n, k):
    ends = torch.arange(1, groups + 1, device="cuda", dtype=torch.int32) * (m // groups)
    return *fp8.operands(m, n, k, (BF16, BF16), (groups,), "cuda"), ends


def weight_gradient(images, grad):
    return torch.nn.grad.conv2d_weight(images, (grad.shape[1], images.shape[1], 3, 3), grad, 1, 1)


def cases(rows):
    """Yields a name, a function, and one that makes its operands."""
    for m, n, k in (4096, 4096, 4096), (16384, 3072, 768):
        yield f"{m}x{n}x{k} +bias", F.linear, functools.partial(randn, (m, k), (n, k), n)
    scaled_mm = functools.partial(torch._scaled_mm, out_dtype=BF16)
    for m, n, k in (8192, 4096, 4096), (16, 6144, 4096), (128, 24576, 1536):
        yield f"{m}x{n}x{k} FP8", scaled_mm, functools.partial(scaled, m, n, k)
    for sizes in (128, 512, 1536, 2048), (128, 32768, 2048, 768):
        name = "{} groups, {}x{}x{}".format(*sizes)
        yield name, torch._grouped_mm, functools.partial(grouped, *sizes)
    for shape in (32, 64, 56, 56), (32, 256, 14, 14):
        name = "conv2d {}x{}x{}x{}".format(*shape)
        yield name, weight_gradient, functools.partial(randn, shape, shape)
    for m, n, k in (8192, 14336, 4096), *([int(row[s]) for s in "mnk"] for row in rows):
        yield f"{m}x{n}x{k}", F.linear, functools.partial(randn, (m, k), (n, k))


def is_served(fetcher, step):
    settle(fetcher)
    before = fetcher.coverage.served
    step()
    torch.cuda.synchronize()
    settle(fetcher)
    return fetcher.coverage.served > before


def samplers(fetcher, function, make_operands):
    """Returns a function for each side that queues one sample, and a remark."""
    operands = make_operands()
    for _ in range(3):  # To ask for a plan, to put it on trial, and to see the verdict.
        served = is_served(fetcher, lambda: function(*operands))
    if not served:
        return None, "left to PyTorch"

    def alone(call, *args):
        with pytorch_alone(fetcher):
            return call(*args)

    def eager():
        for each in sets:
            function(*each)

    sets = operand_sets(function, functools.partial(alone, function), make_operands)
    if not is_served(fetcher, lambda: capture(function, [operands])):
        return (lambda: timed(eager), lambda: alone(timed, eager)), "eager"
    graphs = capture(function, sets), alone(capture, function, sets)
    return [functools.partial(timed, graph.replay) for graph in graphs], ""


def speed(sides, holding):
    with holding:
        turns = [(side := turn % 2, 1 - side) for turn in range(ROUNDS)]
        samples = [{side: sides[side]() for side in order} for order in turns]
        torch.cuda.current_stream().synchronize()
    return statistics.median(sample[1]() / sample[0]() for sample in samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = [Path(__file__).with_name("gemm_shapes.csv")]
    parser.add_argument("shapes", nargs="*", type=Path, default=default)
    paths = parser.parse_args().shapes
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(f"{'Speed over PyTorch, with held':34}", *(f"{blocks:5}" for blocks in HELD))
    table = []
    with gpu_daemon() as daemon:
        os.environ["KERNCACHE_ENDPOINT"] = daemon.endpoint
        fetcher, hold = PlanFetcher(), Hold()
        for name, *case in cases(rows):
            sides, remark = samplers(fetcher, *case)
            holds = (hold(blocks) if blocks else contextlib.nullcontext() for blocks in HELD)
            speeds = [speed(sides, each) for each in holds] if sides else []
            print(f"{name:34}", *(f"{each:5.2f}" for each in speeds), remark, flush=True)
            table += [speeds] * bool(speeds)
    print(f"{'Lowest':34}", *(f"{min(column):5.2f}" for column in zip(*table, strict=True)))


if __name__ == "__main__":
    main()
