"""Runs the daemon's kernels inside this process, where they can be watched and switched off."""

import contextlib
import os
import time
from pathlib import Path

import kerncache.torch as kt
import torch
from kerncache import gemm
from kerncache.gemm import _plan_cache

from support.daemon import Daemon, clean_environment


def gpu_daemon():
    """Races the cuBLAS and the cuDNN that came with torch."""
    packages = os.environ.get("KERNCACHE_CUDA_PATH", str(Path(torch.__file__).parents[1]))
    return Daemon(gpus="0", env=clean_environment() | {"KERNCACHE_CUDA_PATH": packages})


def assert_close(result, expected, tolerance=4e-3, case=None):
    error = (result.double() - expected).abs()
    assert error.norm() <= tolerance * expected.norm() + 1e-6, case
    assert error.max() <= 3 * tolerance * expected.abs().max() + 1e-6, case


def recorded_launches(daemon, monkeypatch):
    """For a fixture. Lists the kernels launched, so that PyTorch cannot stand in."""
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    launched, run = [], _plan_cache.Kernel.run
    monkeypatch.setattr(
        _plan_cache.Kernel, "run", lambda *args: launched.append(args[0]) or run(*args)
    )

    def tune_strictly(*args, **options):
        if result := gemm.tune(*args, **options):
            failures = [timing for timing in result.timings if timing.skip_reason]
            runs = 5 if result.plan.version == 2 else 1  # A range has three probes and two ends.
            assert result.measured <= runs * (len(result.timings) - len(failures)), failures
        return result

    monkeypatch.setattr(_plan_cache, "tune", tune_strictly)
    kt.configure(allow_cublas=False)
    yield launched
    kt.configure()


def settle(fetcher):
    """Returns once all products so far are counted, and have their plans."""
    while fetcher.poll(final=True):
        time.sleep(0.05)


@contextlib.contextmanager
def pytorch_alone(fetcher):
    fetcher.dispatcher.detach()
    try:
        yield
    finally:
        fetcher.dispatcher.attach(fetcher.model_numbers)
