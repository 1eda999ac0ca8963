"""Compiles a function that launches a Triton kernel of the job's, which multiplies by argv[1]."""

import json
import sys

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import compilation_time_metrics

FACTOR = tl.constexpr(int(sys.argv[1]))


@triton.jit
def scale(x):
    return x * FACTOR


@triton.jit
def kernel(x, out, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, scale(tl.load(x + offsets)))


def function(x):
    out = torch.empty_like(x)
    kernel[(1,)](x + 1, out, 32, num_warps=1)
    return out.sum()


if __name__ == "__main__":
    answer = torch.compile(function, fullgraph=True)(torch.zeros(32, device="cuda")).item()
    print(json.dumps([answer, "bytecode_tracing" in compilation_time_metrics]))
