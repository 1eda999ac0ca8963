"""Kernels and graphs for which a careless hit on a GPU gives another result than a compile."""

import argparse
import json

import torch
import triton
import triton.language as tl
from torch._dynamo.utils import counters

BLOCKS = [triton.Config({"BLOCK": size}) for size in (64, 128)]


def total(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + offsets, offsets < n, 0.0)))


zeroing = triton.autotune(BLOCKS, ["n"], reset_to_zero=["out"])(triton.jit(total))
restoring = triton.autotune(BLOCKS, ["n"], restore_value=["out"])(triton.jit(total))


@triton.autotune(
    [triton.Config({"ROWS": 16}, num_stages=1), triton.Config({"ROWS": 128}, 8, num_stages=4)],
    ["n"],
)
@triton.heuristics({"WIDTH": lambda args: args["width"]})
@triton.jit
def gram(x, out, n, width, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """The faster config does not fit when it is wide, and no argument that is constexpr says so."""
    across, down, first = tl.arange(0, WIDTH), tl.arange(0, ROWS), tl.arange(0, 64)
    sums = tl.zeros((WIDTH, 64), tl.float32)
    for start in range(0, n, ROWS):
        rows = x + (start + down)[:, None] * WIDTH
        sums += tl.dot(tl.trans(tl.load(rows + across[None])), tl.load(rows + first[None]))
    tl.store(out + across[:, None] * 64 + first[None], sums)


def add_up(kernel, x, out):
    kernel[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](x, out, 1000)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--retain-graph", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    def new(*shape, value=1.0, **options):
        return torch.full(shape, value, device="cuda", **options)

    report = {
        "zeroed": add_up(zeroing, new(1000), new(1, value=100.0)),
        "restored": add_up(restoring, new(1000), new(1, value=100.0)),
        "compiled": torch.compile(add_up)(zeroing, new(1000), new(1, value=100.0)),
        "cpp_wrapper": torch.compile(lambda x: (x * 3).sum(), options={"cpp_wrapper": True})(
            new(99)
        ),
    }
    gram[(1,)](
        new(8192, args.width, dtype=torch.half), out := new(args.width, 64), 8192, args.width
    )
    report["gram"] = out[0, 0]

    x = new(4, 4, requires_grad=True)
    y = torch.compile(lambda x: (x @ x).exp2().log2() @ x, mode="reduce-overhead")(x)
    if args.retain_graph:
        y.backward(new(4, 4), retain_graph=True)
    y.backward(new(4, 4))
    report["gradient"] = x.grad[0, 0].round()

    counters.clear()
    torch.compile(lambda x: (x * 2).sum())(torch.ones(1 << 18, device="cpu"))
    report = {name: result.item() for name, result in report.items()}
    print(json.dumps(report | {"cpu_graph_hit": counters["inductor"]["fxgraph_cache_hit"] > 0}))


if __name__ == "__main__":
    main()
