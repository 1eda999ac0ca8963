"""Graphs whose code depends on something that the job does outside the compiled function."""

import argparse
import json

import torch


def product(a, w):
    return a @ w @ w


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--retain-graph", action="store_true", help="call backward twice")
    parser.add_argument("--autocast", default="bfloat16")
    args = parser.parse_args()

    a, w = (torch.ones(4, 4, requires_grad=True) for _ in range(2))
    y = torch.compile(product)(a, w)
    if args.retain_graph:
        y.backward(torch.ones(4, 4), retain_graph=True)
    y.backward(torch.ones(4, 4))

    with torch.autocast("cpu", getattr(torch, args.autocast)):
        dtype = torch.compile(lambda x: x @ x)(torch.ones(4, 4)).dtype
    print(
        json.dumps({"gradients": [a.grad[0, 0].item(), w.grad[0, 0].item()], "dtype": str(dtype)})
    )


if __name__ == "__main__":
    main()
