"""The kernels that this process has fetched, by the signature of the operands that they take."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

from kerncache._client import Client, ForgivingClient
from kerncache._errors import Error
from kerncache._report import warn_once
from kerncache.gemm import Config, Launcher, Problem, tune
from kerncache.gemm._tuning import as_config

DTYPES = {torch.bfloat16: Problem.BF16, torch.float16: Problem.FP16, torch.float32: Problem.FP32}

# In seconds.
_POLL_INTERVAL = 0.5
_RETRY_AFTER_REFUSAL = 600.0


class Kernel:
    """A launcher, with the shape of what it computes."""

    def __init__(self, launcher: Launcher, device: int, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._launcher = launcher
        self._device = device

    def run(self, a: int, b: int, bias: int, output: torch.Tensor) -> torch.Tensor:
        """Takes the addresses of operands with the signature that this kernel is filed under."""
        scratch = 0
        if size := self._launcher.workspace_size:
            # The allocator hands this out again only to later work on the same stream.
            workspace = output.new_empty(size, dtype=torch.uint8)
            scratch = workspace.data_ptr()
        stream = torch._C._cuda_getCurrentRawStream(self._device)
        self._launcher._enqueue((a, b, bias, output.data_ptr(), scratch), stream)
        return output


@dataclasses.dataclass
class _Settings:
    max_wait: float = 60.0
    configs: tuple[Config, ...] = ()
    allow_cublas: bool = True


class _Kernels:
    def __init__(self) -> None:
        self.reset(_Settings())

    def reset(self, settings: _Settings) -> None:
        self.settings = settings
        # None where PyTorch is to compute the result.
        self.known: dict[Hashable, Kernel | None] = {}
        self._retry_at: dict[Hashable, float] = {}
        self._paused_until = 0.0
        vars(self).pop("_client", None)

    @functools.cached_property
    def _client(self) -> Client:
        return ForgivingClient()

    def fetch(
        self,
        signature: Hashable,
        device: int,
        shape: tuple[int, ...],
        describe: Callable[[], Problem | None],
    ) -> Kernel | None:
        """Asks the daemon, unless it is too soon to ask again. `describe` may decline with None."""
        started = time.monotonic()
        if signature in self.known or started < max(
            self._paused_until, self._retry_at.get(signature, 0)
        ):
            return self.known.get(signature)
        if (problem := describe()) is None:
            return self.known.setdefault(signature, None)

        try:
            result = tune(
                self._client,
                problem,
                gpu_model=torch.cuda.get_device_name(device),
                configs=self.settings.configs,
                max_wait=0 if signature in self._retry_at else self.settings.max_wait,
            )
            if result is None:
                self._retry_at[signature] = time.monotonic() + _POLL_INTERVAL
                return None
            use_cublas = result.plan.prefer_cublas and self.settings.allow_cublas
            kernel = None if use_cublas else Kernel(Launcher(result.plan, device), device, shape)
            return self.known.setdefault(signature, kernel)
        except Error as error:
            warn_once(f"gemm {error.code}", f"{error}; using PyTorch's own kernels")
            now = time.monotonic()
            if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                # However long the outage, it takes no more than a tenth of the job's time.
                self._paused_until = now + max(1.0, 10 * (now - started))
            else:
                self._retry_at[signature] = now + _RETRY_AFTER_REFUSAL
            return None


kernels = _Kernels()


def configure(
    *, max_wait: float = 60.0, configs: Iterable[Any] = (), allow_cublas: bool = True
) -> None:
    """Replaces this process's settings, and has it fetch its kernels again.

    The first call on new sizes waits up to `max_wait` seconds for the daemon to tune them. After
    that, or with 0, PyTorch computes the result until the kernel is ready. `configs`, each a
    `kerncache.gemm.Config` or a `triton.Config`, replace the daemon's own search. Without
    `allow_cublas`, the daemon's kernels run even where cuBLAS was faster.
    """
    if math.isnan(max_wait) or max_wait < 0:
        raise ValueError(f"max_wait must be 0 or more seconds, not {max_wait}")
    kernels.reset(_Settings(max_wait, tuple(map(as_config, configs)), allow_cublas))
