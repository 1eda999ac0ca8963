"""Times what --gemms serves beside PyTorch, while a stand-in for NCCL holds some multiprocessors.

Needs nvcc, and an otherwise idle GPU of sm_90. A sample is one replay of a CUDA graph of calls. The
two sides alternate, and a speed is the median over neighboring samples.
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
from kerncache.gemm._dispatch import plan_fetcher
from support import fp8
from support.gemms import gpu_daemon, pytorch_alone, settle
from support.gpu_timing import capture, replay
from support.hold import Hold

HELD = 0, 8, 16, 32
ROUNDS, CALLS = 9, 4
BF16 = {"device": "cuda", "dtype": torch.bfloat16}


def steps(rows):
    yield "8192x14336x4096", F.linear, linear(8192, 14336, 4096)[:2]
    for sizes in (4096, 4096, 4096), (16384, 3072, 768):
        yield "{}x{}x{} +bias".format(*sizes), F.linear, linear(*sizes)
    a, b = fp8.operands(8192, 4096, 4096, device="cuda")
    scaled = functools.partial(torch._scaled_mm, out_dtype=torch.bfloat16)
    yield "8192x4096x4096 FP8", scaled, (a, b, *fp8.scales(a, b, "row"))
    for row in rows:
        yield "{m}x{n}x{k}".format_map(row), F.linear, linear(*(int(row[s]) for s in "mnk"))[:2]


def linear(m, n, k):
    return torch.randn(m, k, **BF16), torch.randn(n, k, **BF16), torch.randn(n, **BF16)


def speed(graphs, holding):
    with holding:
        turns = [(side := turn % 2, 1 - side) for turn in range(ROUNDS)]
        samples = [{side: replay(graphs[side]) for side in order} for order in turns]
        torch.cuda.current_stream().synchronize()
    return statistics.median(sample[1]() / sample[0]() for sample in samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).with_name("gemm_shapes.csv")
    parser.add_argument("shapes", nargs="?", type=Path, default=default)
    parser.add_argument(
        "--all", action="store_true", help="also time the plans that are not served"
    )
    args = parser.parse_args()
    if args.all:
        plan_fetcher._why_not_serve = lambda *_: ""
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(f"{'Speed over PyTorch, with held':30}", *(f"{blocks:5}" for blocks in HELD))
    with gpu_daemon() as daemon:
        os.environ["KERNCACHE_ENDPOINT"] = daemon.endpoint
        fetcher, hold = plan_fetcher.PlanFetcher(), Hold()
        for name, function, operands in steps(csv.DictReader(args.shapes.read_text().splitlines())):
            for _ in range(2):
                function(*operands)
                torch.cuda.synchronize()
                settle(fetcher)
            before, graphs = fetcher.coverage.served, [capture(function, [operands] * CALLS)]
            settle(fetcher)
            if fetcher.coverage.served == before:
                print(f"{name:30} left to PyTorch", flush=True)
                continue
            with pytorch_alone(fetcher):
                graphs.append(capture(function, [operands] * CALLS))
            holds = (hold(blocks) if blocks else contextlib.nullcontext() for blocks in HELD)
            print(f"{name:30}", *(f"{speed(graphs, each):5.2f}" for each in holds), flush=True)


if __name__ == "__main__":
    main()
