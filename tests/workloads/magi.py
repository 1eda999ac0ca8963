"""A worker that compiles a model with MagiCompiler, in two pieces and for two sizes."""

import argparse
import json
from unittest import mock

import torch
from magi_compiler import magi_compile
from magi_compiler.config import get_compile_config


@torch.library.custom_op("example::boundary", mutates_args=())
def boundary(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


boundary.register_fake(torch.empty_like)


class Model(torch.nn.Module):
    def __init__(self, heads):
        super().__init__()
        self.heads = heads

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return boundary(x.sin()).view(len(x), self.heads, -1).softmax(-1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="MagiCompiler's cache directory")
    parser.add_argument("--heads", type=int, default=2, help="which MagiCompiler's key omits")
    args = parser.parse_args()

    config = get_compile_config()
    config.cache_root_dir = args.root
    config.splitting_ops, config.compile_sizes = ["example::boundary"], [16]
    model = magi_compile(Model(args.heads), dynamic_arg_dims={"x": 0})
    x = torch.randn(16, 8, device="cuda" if torch.cuda.is_available() else "cpu")
    # MagiCompiler asks for the current GPU even if the model is on the CPU.
    with torch.no_grad(), mock.patch("torch.cuda.current_device", lambda: x.device.index or 0):
        for _ in range(2):  # The second call compiles for the size.
            torch.testing.assert_close(model(x), Model(args.heads)(x))
    print(json.dumps({}))


if __name__ == "__main__":
    main()
