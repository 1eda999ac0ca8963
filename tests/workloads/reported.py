"""A model for whose slow start each option gives another cause. It needs no generated kernel."""

import argparse
import functools

import torch


def decorated(function):
    """As libraries wrap a model's methods."""

    @functools.wraps(function)
    def wrapped_func(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapped_func


class Tower(torch.nn.Module):
    def __init__(self, bias):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(8, 8))
        self.bias = bias

    @decorated
    def forward(self, x):
        return torch.addmm(x, x, self.weight) if self.bias else torch.mm(x, self.weight)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--edited", action="store_true")
    parser.add_argument("--custom-pass", action="store_true", help="one that has no uuid()")
    parser.add_argument("--pretend-release", help="of torch")
    args = parser.parse_args()

    if args.pretend_release:
        torch.version.__version__ = args.pretend_release
    options = {"post_grad_custom_post_pass": lambda graph: None} if args.custom_pass else None
    model = Tower(bias=not args.edited)
    compiled = torch.compile(model, options=options)
    with torch.no_grad():
        torch.testing.assert_close(compiled(x := torch.ones(args.batch, 8)), model(x))
    print("{}")


if __name__ == "__main__":
    main()
