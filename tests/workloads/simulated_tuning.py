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
def kernel(x, xnumel, XBLOCK: tl.constexpr, WIDTH: tl.constexpr = 1):
    tl.store(x + tl.arange(0, XBLOCK), xnumel * WIDTH)


class Launcher:
    n_regs = n_spills = shared = 0
    cache_hash = ""

    def __init__(self, config):
        self.config = config


class InductorKernel(CachingAutotuner):
    def bench(self, launcher, x):
        x += 1
        return measure()

    def _precompile_config(self, config):
        return types.SimpleNamespace(make_launcher=lambda: Launcher(config))


def tune_generated_kernel(device, blocks, local_cache, **settings):
    configs = [triton.Config({"XBLOCK": block}, num_warps=4, num_stages=1) for block in blocks]
    properties = DeviceProperties("cuda", device, 132, 90, 9, 65536, 2048, warp_size=32)
    tuner = InductorKernel(
        kernel,
        triton_meta={"device": properties, "signature": {"x": "*fp32", "xnumel": "i32"}},
        configs=configs,
        save_cache_hook=None,
        mutated_arg_names=[],
        optimize_mem=False,
        heuristic_type=HeuristicType.POINTWISE,
        size_hints={"x": 1 << 20},
        inductor_meta={
            "coordinate_descent_tuning": True,
            "autotune_local_cache": local_cache,
            **settings,
        },
        reset_to_zero_arg_names=["x"],
    )
    tuner.launchers = [Launcher(config) for config in configs]
    tuner.autotune_to_one_config(x := torch.ones(1))
    timed = len(timings)
    assert x.item() == 0
    best = tuner.coordinate_descent_tuning(tuner.launchers[0], x)
    assert best.config.found_by_coordesc
    return {
        "configs_timed": timed,
        "first": str(tuner.launchers[0].config),
        "best": str(best.config),
    }


def launch(x, xnumel, *, XBLOCK, WIDTH, warmup, **options):
    """Adds into its output, and does not fit the GPU if its tile is too large."""
    if XBLOCK * WIDTH > 128:
        raise triton.OutOfResources(XBLOCK * WIDTH, 128, "shared memory")
    if not warmup:
        x += 1000


def bench(kernel_call, quantiles):
    kernel_call()
    return [measure()] * 3


def tune_user_kernel(width=1, key=tl.float16, **options):
    """Returns the winner, having checked that tuning has left no trace in the result."""
    configs = [triton.Config({"XBLOCK": 1 << n}) for n in range(8)]
    options = {"reset_to_zero": ["x"], "do_bench": bench} | options
    tuner = triton.autotune(configs, ["xnumel"], **options)(kernel)
    # Triton's own cache of these results could not write this key.
    tuner.run(x := torch.full((1,), 100.0), key, WIDTH=width, grid=(1,), warmup=False)
    assert x.item() == 1000
    assert tuner.bench_time >= 0
    assert len(tuner.configs_timings) == len(configs)
    return str(tuner.best_config)


def tune_with_hooks():
    """The pre_hook of a job that resets its output only around a timed launch."""

    def clear(arguments, exception=None, reset_only=False):
        if not reset_only:
            arguments["x"].zero_()

    return tune_user_kernel(width=2, reset_to_zero=None, pre_hook=clear, post_hook=clear)


def tune_by_own_measure(sign):
    """The job's `do_bench` ranks the configs by their order, and so decides the winner."""

    def rank(kernel_call, quantiles):
        measure()
        return [sign * len(timings)] * 3

    return tune_user_kernel(do_bench=rank)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--gpu", default="H100")
    parser.add_argument("--blocks", type=int, nargs="+", default=[128, 256, 512, 1024])
    parser.add_argument("--width", type=int, default=1, help="a constexpr outside the key")
    parser.add_argument("--switch-off", action="store_true", help="the tuners' own caches")
    parser.add_argument("--text", help="tune for this string as an argument, too")
    parser.add_argument("--limits", action="store_true", help="tune under the job's own rules, too")
    args = parser.parse_args()

    driver = types.SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32))
    triton.runtime.driver.set_active(driver)
    options = {"cache_results": False} if args.switch_off else {}
    with (
        mock.patch("kerncache._environment.gpu", lambda: {"gpu": args.gpu}),
        mock.patch.object(kernel, "run", launch),
    ):
        report = tune_generated_kernel(args.device, args.blocks, not args.switch_off)
        before = len(timings)
        report["user"] = tune_user_kernel(args.width, **options)
        report["user_timed"] = len(timings) - before
        tune_with_hooks()
        if args.text:
            tune_user_kernel(key=args.text)
        if args.limits:
            report["ranked"] = [tune_by_own_measure(sign) for sign in (1, -1)]
            before = len(timings)
            tune_generated_kernel(
                args.device, args.blocks, True, max_threads_per_block=32, is_hip=True
            )
            report["timed_under_limits"] = len(timings) - before
    print(json.dumps({**report, "timed": len(timings)}))


if __name__ == "__main__":
    main()
