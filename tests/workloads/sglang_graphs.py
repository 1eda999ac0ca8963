"""Compiles a model on a CPU through SGLang's adaptor for Inductor, as its back end does."""

import argparse
import json
import os

import torch
from sglang.srt.compilation.compiler_interface import InductorAdaptor
from sglang.srt.compilation.pass_manager import PostGradPassManager


def backend(graph, example_inputs):
    adaptor = InductorAdaptor()
    adaptor.initialize_cache(os.path.expanduser("~/sglang"))
    config = {
        "enable_auto_functionalized_v2": False,
        "post_grad_custom_post_pass": PostGradPassManager(),
    }
    return adaptor.compile(graph, example_inputs, config)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=2.0)
    scale = parser.parse_args().scale

    def model(x):
        return x @ x * scale

    x = torch.arange(16.0).reshape(4, 4)
    torch.testing.assert_close(torch.compile(model, backend=backend)(x), model(x))
    print(json.dumps({}))


if __name__ == "__main__":
    main()
