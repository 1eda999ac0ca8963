"""Drives the real tuners of Inductor and Triton without a GPU.

Only launching is simulated: each timing is a random number, so that two workers agree on a winner
only by sharing their timings.
"""

import argparse
import json
import random
import types
from unittest import mock

import torch
import triton
import triton.language as tl
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.backends.compiler import GPUTarget

timings = []


def measure():
    timings.append(random.random())
    return timings[-1]


@triton.jit
def kernel(x, xnumel, XBLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, XBLOCK), xnumel)


class Launcher:
    n_regs = n_spills = shared = 0
    cache_hash = ""

    def __init__(self, config):
        self.config = config


class InductorKernel(CachingAutotuner):
    def bench(self, launcher, *args, **kwargs):
        return measure()

    def _precompile_config(self, config):
        return types.SimpleNamespace(make_launcher=lambda: Launcher(config))


def tune_generated_kernel(device, blocks):
    configs = [triton.Config({"XBLOCK": block}, num_warps=4, num_stages=1) for block in blocks]
    properties = DeviceProperties("cuda", device, 132, 90, 9, 65536, 2048, 1024, 32)
    tuner = InductorKernel(
        kernel,
        triton_meta={"device": properties, "signature": {"x": "*fp32", "xnumel": "i32"}},
        configs=configs,
        save_cache_hook=None,
        mutated_arg_names=[],
        optimize_mem=False,
        heuristic_type=HeuristicType.POINTWISE,
        size_hints={"x": 1 << 20},
        inductor_meta={"coordinate_descent_tuning": True},
    )
    tuner.launchers = [Launcher(config) for config in configs]
    tuner.autotune_to_one_config()
    timed = len(timings)
    best = tuner.coordinate_descent_tuning(tuner.launchers[0])
    assert best.config.found_by_coordesc
    return {
        "configs_timed": timed,
        "first": str(tuner.launchers[0].config),
        "best": str(best.config),
    }


def tune_user_kernel():
    # Triton's own cache of these results could not write this key.
    tuner = triton.autotune([triton.Config({"XBLOCK": 1 << n}) for n in range(8)], ["xnumel"])(
        kernel
    )
    tuner._bench = lambda *args, **kwargs: [measure()] * 3
    driver = types.SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32))
    triton.runtime.driver.set_active(driver)
    with mock.patch.object(kernel, "run"):
        tuner.run(torch.zeros(1), tl.float16, grid=(1,), warmup=False)
    return str(tuner.best_config)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--gpu", default="H100")
    parser.add_argument("--blocks", type=int, nargs="+", default=[128, 256, 512, 1024])
    args = parser.parse_args()

    with mock.patch("kerncache._environment.gpu", lambda: {"gpu": args.gpu}):
        report = tune_generated_kernel(args.device, args.blocks) | {"user": tune_user_kernel()}
    print(json.dumps({**report, "timed": len(timings)}))


if __name__ == "__main__":
    main()
