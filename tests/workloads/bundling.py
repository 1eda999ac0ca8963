"""Compiles graphs whose AOT entries hold their FX graphs: one with `aot_compile`, which compiles
backward at once, and one for inference with the setting alone."""

import json

import torch


def square(x):
    return x @ x


def main():
    torch._dynamo.config.enable_aot_compile = True
    x = torch.ones(4, 4, requires_grad=True)
    compiled = torch.compile(square, fullgraph=True).aot_compile(((x,), {}))
    compiled(x).backward(torch.ones(4, 4))
    assert x.grad[0, 0] == 8

    with torch._functorch.config.patch(bundled_autograd_cache=True), torch.no_grad():
        assert torch.compile(lambda x: x @ x @ x)(x)[0, 0] == 16
    print(json.dumps({}))


if __name__ == "__main__":
    main()
