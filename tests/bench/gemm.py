"""Times kerncache's own kernels beside torch.mm and cuDNN, through a private daemon.

Needs an otherwise idle GPU. support/gpu_timing.py has the method.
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
from support.gpu_timing import ROUNDS, time_side_by_side

HERE = Path(__file__).parent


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
        *sides, request = (product if "m" in sizes else weight_gradient)(**sizes)
        torch.cuda.synchronize()
        started = time.perf_counter()
        result = tune(request.problem())
        tuning.append(time.perf_counter() - started)
        kt.configure(allow_cublas=False)  # So that no shape counts against another's limit on jobs.
        ours, theirs = time_side_by_side(*sides)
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
        run(functools.partial(gemm.tune, daemon.client(), refine=args.refine), rows)
        ours, theirs = host_microseconds((kt.mm, torch.mm), product(256, 256, 256)[2]())
        print(f"Host time of a call: {ours:.1f} us, and {theirs:.1f} us for torch.mm")


if __name__ == "__main__":
    main()
