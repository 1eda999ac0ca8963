"""Times kerncache's own FP8 and grouped kernels beside their rivals, through a private daemon.

Needs an otherwise idle GPU of sm_90. support/gpu_timing.py has the method.
"""

import argparse
import collections
import csv
import functools
import importlib.util
import os
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import kerncache.torch as kt
import torch
from kerncache import gemm
from kerncache.gemm import _plan_cache, _scales, _tuning
from support import fp8
from support.gemms import gpu_daemon
from support.gpu_timing import time_side_by_side

HERE = Path(__file__).parent
BF16 = torch.bfloat16


def deep_gemm_product(a, b, scale_a, scale_b):
    import deep_gemm

    output = a.new_empty(len(a), b.shape[1], dtype=BF16)
    deep_gemm.fp8_gemm_nt((a, scale_a), (b.T, scale_b.T), output)
    return output


def scaled(m, n, k):
    """Yields what is compared, our function, theirs, and one that makes their operands."""

    def make_operands(scaling):
        a, b = fp8.operands(m, n, k, device="cuda")
        return a, b, *fp8.scales(a, b, scaling)

    ours, theirs = (functools.partial(f, out_dtype=BF16) for f in (kt.scaled_mm, torch._scaled_mm))
    for scaling in ("tensor", "row", "block"):
        yield f"{scaling} scales", ours, theirs, functools.partial(make_operands, scaling)
    if importlib.util.find_spec("deep_gemm"):
        yield "block scales, DeepGEMM", ours, deep_gemm_product, lambda: make_operands("block")


def grouped(groups, m, n, k):
    sums = torch.rand(groups, device="cuda").add(0.2).cumsum(0)
    ends = (sums / sums[-1] * m).round().int()

    def in_bf16():
        return *fp8.operands(m, n, k, (BF16, BF16), (groups,), "cuda"), ends

    def gradients():
        return *(torch.randn(m, size, dtype=BF16, device="cuda") for size in (n, k)), ends

    def in_both():
        a, b = fp8.operands(m, n, k, groups=(groups,), device="cuda")
        scales = _scales.Scales(gemm.Matmul.Fp8.BLOCK, *fp8.scales(a, b, "block"), False)
        return *_scales.dequantize(a, b, scales, BF16), a, b, scales.a, scales.b, ends

    yield "grouped bf16", kt.grouped_mm, torch._grouped_mm, in_bf16
    yield (
        "its weight gradient",
        lambda grad, x, ends: kt.grouped_mm(grad.T, x, ends),
        lambda grad, x, ends: torch._grouped_mm(grad.T, x, ends),
        gradients,
    )
    yield (
        "grouped FP8, our bf16",
        lambda *given: kt.scaled_grouped_mm(*given[2:]),
        lambda *given: kt.grouped_mm(*given[:2], ends),
        in_both,
    )


def run(rows, refine):
    results, ratios = [], collections.defaultdict(list)

    def tune(client, request, max_wait):
        request.refine = refine
        results.append(_tuning.await_result(client, request, max_wait))
        return results[-1]

    _plan_cache.await_result = tune
    print(f"{'':24}{'shape':24}{'ours us':>9}{'theirs':>9}{'ratio':>7}  config")
    for row in rows:
        sizes = {name: int(size) for name, size in row.items() if name in ("groups", *"mnk")}
        for name, *sides in (grouped if "groups" in sizes else scaled)(**sizes):
            ours, theirs = time_side_by_side(*sides)
            ratios[name].append(theirs / ours)
            c = results[-1].timings[0].config
            config = f"{c.block_m}x{c.block_n} in {c.cluster_m}x{c.cluster_n}x{c.cluster_k}"
            config += " swapped" * c.swap_operands + " ping-pong" * c.ping_pong
            shape = "x".join(map(str, sizes.values()))
            print(
                f"{name:24}{shape:24}{ours:9.1f}{theirs:9.1f}{theirs / ours:7.2f}  {config}",
                flush=True,
            )

    print("\nSpeed of our own kernels over the rival's, geometric mean:")
    for name, values in ratios.items():
        print(f"  {name:24}{statistics.geometric_mean(values):6.3f}")
    seconds = statistics.median(result.tuning_time.ToMilliseconds() / 1e3 for result in results)
    print(f"Tuning: a median of {seconds:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = [HERE / "fp8_shapes.csv", HERE / "grouped_shapes.csv"]
    parser.add_argument(
        "shapes", nargs="*", type=Path, default=defaults, help="files like those beside this one"
    )
    parser.add_argument("--refine", action="store_true", help="tune as `kerncache tune --refine`")
    args = parser.parse_args()
    rows = [row for path in args.shapes for row in csv.DictReader(path.read_text().splitlines())]

    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {os.cpu_count()} cores\n")
    with gpu_daemon() as daemon:
        os.environ["KERNCACHE_ENDPOINT"] = daemon.endpoint
        kt.configure(allow_cublas=False)
        run(rows, args.refine)


if __name__ == "__main__":
    main()
