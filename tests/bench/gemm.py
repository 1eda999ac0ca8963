"""Times kerncache's own kernels beside torch.mm and cuDNN, through a private daemon.

Needs an otherwise idle GPU. A sample is one replay of a CUDA graph of back-to-back calls. Each call
has random operands of its own, and together they fill L2 at least twice. The two sides alternate,
and each figure is a median.
"""

import argparse
import collections
import csv
import functools
import math
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kerncache.torch as kt
import torch
from kerncache import gemm
from kerncache.torch import _conv, _matmul
from support.daemon import Daemon

HERE = Path(__file__).parent
ROUNDS = 21
SAMPLE_SECONDS = 1e-3


def replay(graph):
    """Returns a function that gives the replay's seconds, once the GPU is done."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    return lambda: start.elapsed_time(end) / 1e3


def capture(function, sets):
    """Keeps the outputs until the end, so that each call gets one of its own."""
    graph, outputs = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        outputs.extend(function(*operands) for operands in sets)
    return graph


def race(ours, theirs, make_operands):
    """Returns the microseconds of each side, after checking that they agree."""
    sets = [make_operands()]
    result, expected = ours(*sets[0]), theirs(*sets[0]).float()
    assert (result - expected).norm() < 1e-2 * expected.norm()
    size = sum(tensor.nbytes for tensor in (*sets[0], result))
    l2_size = torch.cuda.get_device_properties().L2_cache_size
    once = replay(capture(ours, sets * 4))
    torch.cuda.synchronize()
    count = max(2 * l2_size / size, 4 * SAMPLE_SECONDS / once(), 2)
    sets += [make_operands() for _ in range(1, min(math.ceil(count), 256))]

    graphs = [capture(ours, sets), capture(theirs, sets)]
    samples = [], []
    for turn in range(ROUNDS + 2):
        for side in (turn % 2, 1 - turn % 2):
            samples[side].append(replay(graphs[side]))
    torch.cuda.synchronize()
    our_times, their_times = ([s() / len(sets) * 1e6 for s in side[2:]] for side in samples)
    # At the power limit the clock moves in steps of up to a tenth. The two sides' own medians could
    # fall on either side of one, so only neighboring samples are compared.
    ratio = statistics.median(a / b for a, b in zip(their_times, our_times, strict=True))
    our_time = statistics.median(our_times)
    return our_time, our_time * ratio


def product(m, n, k):
    def make_operands():
        a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
        return a, b.T

    return kt.mm, torch.mm, make_operands, _matmul.describe(*make_operands(), None, "none")


def weight_gradient(batch, c_in, h, w, c_out, r, s, stride, pad):
    weight = torch.empty(c_out, c_in, r, s, device="cuda", dtype=torch.float16)
    geometry = (stride, stride), (pad, pad), (1, 1)

    def make_operands():
        result = (h + 2 * pad - r) // stride + 1, (w + 2 * pad - s) // stride + 1
        return weight.new_empty(batch, c_in, h, w).normal_(), weight.new_empty(
            batch, c_out, *result
        ).normal_()

    def ours(x, grad):
        return kt.conv2d_weight_grad(x, weight.shape, grad, *geometry)

    def theirs(x, grad):
        wanted = False, True, False
        backward = torch.ops.aten.convolution_backward
        return backward(grad, x, weight, None, *geometry, False, (0, 0), 1, wanted)[1]

    return ours, theirs, make_operands, _conv.describe(*make_operands(), weight.shape, *geometry)


def host_microseconds(functions, operands):
    samples = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, seconds in zip(functions, samples, strict=True):
            torch.cuda.synchronize()
            started = time.perf_counter()
            kept = collections.deque(maxlen=1)  # So that the output's address changes each time.
            for _ in range(200):
                kept.append(function(*operands))
            seconds.append((time.perf_counter() - started) / 200)
    return [statistics.median(seconds) * 1e6 for seconds in samples]


def run(tune, rows):
    ratios, served, tuning = collections.defaultdict(list), [], []
    print(f"{'class':10}{'shape':32}{'ours us':>9}{'theirs':>9}{'ratio':>7}{'tuning s':>9}  served")
    for row in rows:
        kind = row.pop("class", "conv")
        sizes = {name: int(size) for name, size in row.items()}
        *sides, problem = (product if "m" in sizes else weight_gradient)(**sizes)
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = tune(problem)
        tuning.append(time.perf_counter() - started)
        ours, theirs = race(*sides)
        ratios[kind].append(theirs / ours)
        if "m" in sizes:
            served.append(1.0 if result.plan.prefer_cublas else theirs / ours)
        best = result.timings[0].config
        tile = f"{best.block_m}x{best.block_n} in {best.cluster_m}x{best.cluster_n}"
        notes = "cuBLAS" if result.plan.prefer_cublas else tile
        notes += " (disturbed)" * result.disturbed
        print(
            f"{kind:10}{'x'.join(row.values()):32}{ours:9.1f}{theirs:9.1f}{theirs / ours:7.2f}"
            f"{tuning[-1]:9.2f}  {notes}",
            flush=True,
        )

    print("\nSpeed of our own kernels over PyTorch's, geometric mean:")
    for kind, values in ratios.items():
        print(f"  {kind:10}{statistics.geometric_mean(values):6.3f}")
    print(f"Slowest product served: {min(served, default=math.nan):.3f} of torch.mm")
    later = statistics.median(tuning[1:] or tuning)
    print(f"Tuning: first {tuning[0]:.2f} s, then a median of {later:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = [HERE / "gemm_shapes.csv", HERE / "conv_wgrad_shapes.csv"]
    parser.add_argument(
        "shapes", nargs="*", type=Path, default=defaults, help="files like those beside this one"
    )
    parser.add_argument("--refine", action="store_true", help="tune as `kerncache tune --refine`")
    args = parser.parse_args()
    rows = [row for path in args.shapes for row in csv.DictReader(path.read_text().splitlines())]

    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} cores\n")
    with Daemon(gpus="0") as daemon:
        os.environ["KERNCACHE_ENDPOINT"] = daemon.endpoint
        kt.configure(allow_cublas=False)
        run(functools.partial(gemm.tune, daemon.client(), refine=args.refine), rows)
        ours, theirs = host_microseconds((kt.mm, torch.mm), product(256, 256, 256)[2]())
        print(f"Host time of a call: {ours:.1f} us, and {theirs:.1f} us for torch.mm")


if __name__ == "__main__":
    main()
