"""Runs the daemon's kernels inside this process, where they can be watched and switched off."""

import contextlib
import math
import os
import time
import types
from pathlib import Path

import kerncache.torch as kt
import pytest
import torch
from kerncache import Client, Error
from kerncache.gemm import _native, _plan_cache
from kerncache.gemm._tuning import await_result

from support.daemon import BIN_DIR, Daemon, clean_environment

_native.find_program = lambda: BIN_DIR / "kerncache"  # Spares each process a build of the launcher.


def gpu_daemon():
    """Races the cuBLAS and the cuDNN that came with torch."""
    packages = os.environ.get("KERNCACHE_CUDA_PATH", str(Path(torch.__file__).parents[1]))
    return Daemon(gpus="0", env=clean_environment() | {"KERNCACHE_CUDA_PATH": packages})


def hopper_daemon():
    """`gpu_daemon()` for tests of sm_90 kernels, which are skipped on any other real GPU."""
    if "EMULATED_GPU" not in os.environ and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    return gpu_daemon()


def pretend_hopper(name, patch=setattr):
    device = types.SimpleNamespace(name=name, major=9, minor=0, uuid="0")
    patch(torch.cuda, "device_count", lambda: 1)
    patch(torch.cuda, "get_device_properties", lambda index: device)
    patch(torch._C, "_cuda_getCurrentRawStream", lambda index: 0)


def assert_close(result, expected, tolerance=4e-3, case=None):
    error = (result.double() - expected).abs()
    assert error.norm() <= tolerance * expected.norm() + 1e-6, case
    assert error.max() <= 3 * tolerance * expected.abs().max() + 1e-6, case


def recorded_launches(daemon, monkeypatch):
    """For a fixture. Lists the table's entries that ran, so that PyTorch cannot stand in."""
    monkeypatch.setenv("KERNCACHE_ENDPOINT", daemon.endpoint)
    launched, run = [], _plan_cache.Route.run

    def run_and_record(route, choice, *args):
        if has_run := run(route, choice, *args):
            launched.append(choice.entry)
        return has_run

    def tune_strictly(*args):
        if result := await_result(*args):
            failures = [timing for timing in result.timings if timing.skip_reason]
            runs = 5 if result.plan.version == 2 else 1  # A range has three probes and two ends.
            assert result.measured <= runs * (len(result.timings) - len(failures)), failures
        return result

    monkeypatch.setattr(_plan_cache.Route, "run", run_and_record)
    monkeypatch.setattr(_plan_cache, "await_result", tune_strictly)
    kt.configure(allow_cublas=False)
    yield launched
    kt.configure()


def settle(fetcher):
    """Returns once all products so far are counted, and have their plans."""
    fetcher.poll(final=True)
    with Client() as client:  # A job that needs much memory runs beside us only if we wait for it.
        for request in list(fetcher._jobs):
            with contextlib.suppress(Error):
                await_result(client, fetcher._message(request), math.inf)
    while fetcher.poll(final=True):
        time.sleep(0.05)


@contextlib.contextmanager
def pytorch_alone(fetcher):
    fetcher.dispatcher.detach()
    try:
        yield
    finally:
        fetcher.dispatcher.attach(fetcher.model_numbers)
