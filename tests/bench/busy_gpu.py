"""Measures what tuning costs the job that it shares a GPU with, through a private daemon.

`lengths`: a layer runs on 200 sequence lengths under --gemms, from an empty cache. Prints the
tuning jobs for each weight shape, and the most that a step took longer than it does without.

`share`: a job keeps the GPU busy for a minute while the daemon has more to tune than it can. Prints
how much time the job lost, and the benchmarks beside those of an idle GPU.
"""

import argparse
import collections
import itertools
import os
import random
import re
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import torch
from kerncache import gemm
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from support.gemms import gpu_daemon, pytorch_alone, settle

BF16 = {"device": "cuda", "dtype": torch.bfloat16}
SHAPES = [
    (8, 4096, 4096),
    (4096, 2304, 768),
    (8192, 50257, 768),
    (128, 6144, 4096),
    (512, 3072, 3072),
    (1000, 1000, 1000),
    (32, 4096, 14336),
    (4096, 768, 3072),
    *((m, 2048, 2048) for m in range(256, 4096, 256)),
]


def lengths(args):
    layers = torch.nn.Linear(768, 3072), torch.nn.GELU(), torch.nn.Linear(3072, 768)
    model = torch.nn.Sequential(*layers).to(**BF16)
    tokens = torch.randn(4 * 1024, 768, **BF16)
    sizes = random.Random(0).sample(range(1, 1025), 200)

    def one_pass():
        for length in sizes:
            started = time.perf_counter()
            model.zero_grad()
            model(tokens[: 4 * length].requires_grad_()).square().mean().backward()
            torch.cuda.synchronize()
            yield time.perf_counter() - started

    with gpu_daemon() as daemon:
        os.environ["KERNCACHE_ENDPOINT"] = daemon.endpoint
        fetcher = PlanFetcher()
        with pytorch_alone(fetcher):
            usual = list(map(min, *(list(one_pass()) for _ in range(3))))

        def longest_delay(seconds):
            deadline, delays = time.monotonic() + seconds, []
            while time.monotonic() < deadline:
                delays += [took - plain for took, plain in zip(one_pass(), usual, strict=True)]
            return f"{max(delays) * 1e3:.1f} ms in {len(delays)} steps"

        with pytorch_alone(fetcher):
            print(f"Longest delay of a step without --gemms: {longest_delay(args.seconds / 20)}")
        print(f"While the daemon tunes: {longest_delay(args.seconds / 6)}")
        settle(fetcher)
        before = fetcher.coverage.served, fetcher.coverage.gemms
        print(f"Once it has: {longest_delay(args.seconds / 20)}")
        fetcher.finish()
        served, products = (
            fetcher.coverage.served - before[0],
            fetcher.coverage.gemms - before[1],
        )
        print(f"Then on our kernels: {served / products:.0%} of the products")
        jobs = re.findall(r"tuned (\S+) \w+ (\w+)", daemon.log)
        weights = collections.Counter()
        for name, layout in jobs:
            m, n, k = name.split("x")
            weights["x".join({"nt": (n, k), "nn": (k, n), "tn": (m, n)}[layout])] += 1
        print(f"Tuning jobs by weight shape: {dict(weights)}")


def step_times(graph, seconds):
    """Keeps several steps queued, so that the GPU never idles. Returns their milliseconds."""
    events, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        graph.replay()
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()
        events[max(len(events) - 8, 0)].synchronize()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in itertools.pairwise(events)]


def share(args):
    x, weight = torch.randn(8192, 1024, **BF16), torch.randn(1024, 1024, **BF16)
    x @ weight
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(64):
            torch.softmax(torch.nn.functional.gelu(x @ weight), 1)
    problems = [gemm.Problem(dtype="BF16", matmul=gemm.Matmul(m=m, n=n, k=k)) for m, n, k in SHAPES]

    with gpu_daemon() as busy, gpu_daemon() as idle:
        client = busy.client()
        alone = statistics.mean(step_times(graph, args.seconds / 12)[-200:])
        for problem in problems:
            gemm.tune(client, problem, max_wait=0)
        shared = step_times(graph, args.seconds)
        tuned = len(re.findall(r"tuned \d", busy.log))
        results = [gemm.tune(client, problem) for problem in problems[:tuned]]
        busy.stop()
        print(f"A step alone: {alone:.3f} ms. Beside {tuned} tuning jobs in {args.seconds:g} s:")
        print(f"  {statistics.mean(shared) / alone - 1:.2%} longer on average")
        print(f"  {max(shared):.1f} ms at most, {statistics.median(shared):.3f} ms in the median")

        print(
            f"{'':20}{'busy: us':>10}{'lead':>7}"
            f"{'its config, idle':>18}{'lead':>7}{'best, idle':>12}"
        )
        for sizes, problem, result in zip(SHAPES, problems, results, strict=False):
            best = gemm.tune(idle.client(), problem)
            again = gemm.tune(idle.client(), problem, configs=[result.timings[0].config])
            ours = [each.timings[0].microseconds for each in (result, again, best)]
            print(
                f"{'x'.join(map(str, sizes)):20}{ours[0]:10.1f}"
                f"{result.cublas_microseconds / ours[0]:7.2f}{ours[1]:18.1f}"
                f"{again.cublas_microseconds / ours[1]:7.2f}{ours[2]:12.1f}"
                f"{'  in doubt' * result.disturbed}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("lengths", "share"))
    parser.add_argument("--seconds", type=float, default=60)
    args = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    {"lengths": lengths, "share": share}[args.what](args)


if __name__ == "__main__":
    main()
