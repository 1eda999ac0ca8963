"""Makes a GPU do each kind of tuning: @triton.autotune, padding, and coordinate descent."""

import json

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters

timings = []


def bench(kernel_call, quantiles):
    timings.append(triton.testing.do_bench(kernel_call, quantiles=quantiles))
    return timings[-1]


@triton.autotune([triton.Config({"BLOCK": n}) for n in (128, 512, 2048)], ["n"], do_bench=bench)
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(x + offsets, offsets < n) * 2, offsets < n)


def unaligned(a, b):
    return (a @ b).float().softmax(-1)


def main():
    torch.manual_seed(0)
    x = torch.randn(1 << 20, device="cuda")
    out = torch.empty_like(x)
    double[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    torch.testing.assert_close(out, x * 2)

    a, b = torch.randn(2, 2047, 2047, device="cuda", dtype=torch.bfloat16) / 16
    compiled = torch.compile(unaligned, options={"coordinate_descent_tuning": True})
    torch.testing.assert_close(compiled(a, b), unaligned(a, b), rtol=2e-2, atol=1e-5)

    report = {"block": double.best_config.kwargs["BLOCK"], "timed": bool(timings)}
    print(json.dumps({**report, **counters["inductor"]}))


if __name__ == "__main__":
    main()
