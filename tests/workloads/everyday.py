"""Everyday uses of torch.compile, with its default settings. Reports each one's hits.

Most are matrix products, for which Inductor needs no C++ compiler.
"""

import json

import torch
from torch.utils.checkpoint import checkpoint

X = torch.arange(16.0).reshape(4, 4) / 16


@torch.library.custom_op("everyday::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)
double.register_autograd(lambda ctx, grad: double(grad))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x @ x

    @staticmethod
    def backward(ctx, grad):
        return grad @ ctx.saved_tensors[0]


def gradient(function):
    x = X.clone().requires_grad_()
    return torch.autograd.grad(function(x), x, torch.ones(4, 4))[0]


def under(manager, function):
    with manager:
        return function(X)


def with_a_break(x):
    x = x @ x.t()
    torch._dynamo.graph_break()
    return x.t() @ x


def linear(compile):
    torch.manual_seed(0)
    return compile(torch.nn.Linear(4, 4))(X)


CASES = {
    "inference": lambda c: c(lambda x: x @ x)(X),
    "kernel": lambda c: c(lambda x: x.sin() + 1)(X),
    "mutation": lambda c: c(lambda x: x.add_(1))(X.clone()),
    "training": lambda c: gradient(c(lambda x: x @ X)),
    "no backward": linear,
    "growing": lambda c: torch.cat(list(map(c(lambda x: x @ X), [X[:2], X[:3], X]))),
    "graph break": lambda c: c(with_a_break)(X),
    "inference mode": lambda c: under(torch.inference_mode(), c(lambda x: x @ x.t())),
    "default device": lambda c: under(torch.device("cpu"), c(lambda x: x.t() @ x.t())),
    "custom op": lambda c: gradient(c(lambda x: double(x))),
    "autograd function": lambda c: gradient(c(lambda x: Square.apply(x))),
    "checkpoint": lambda c: gradient(
        c(lambda x: checkpoint(lambda y: y @ X @ X, x, use_reentrant=False))
    ),
    "cond": lambda c: c(lambda p, x: torch.cond(p, lambda y: y @ y, lambda y: y @ y.t(), [x]))(
        torch.tensor(True), X
    ),
}


def main():
    report = {}
    for name, case in CASES.items():
        torch.compiler.reset()
        counters = torch._dynamo.utils.counters
        counters.clear()
        torch.testing.assert_close(case(torch.compile), case(lambda function: function))
        report[name] = {
            "fx_graph": counters["inductor"]["fxgraph_cache_hit"],
            "aot_autograd": counters["aot_autograd"]["autograd_cache_hit"],
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
