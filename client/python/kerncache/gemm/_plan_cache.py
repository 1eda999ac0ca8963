"""The kernels that this process has fetched, by the signature of the operands that they take."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch

from kerncache._client.api import Client, LenientClient
from kerncache._errors import Error
from kerncache._report import warn_once
from kerncache._tools.torch import internals
from kerncache.gemm import Config, Launcher, Matmul, Problem, tune
from kerncache.gemm._launcher import RangeLauncher
from kerncache.gemm._tuning import as_config

DTYPES = {torch.bfloat16: Problem.BF16, torch.float16: Problem.FP16, torch.float32: Problem.FP32}

_FITS = internals.GEMM_OPERATORS.fits()
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

# In seconds.
_POLL_INTERVAL = 0.5
_RETRY_AFTER_REFUSAL = 600.0


def needs_operator(tensors: Iterable[torch.Tensor | None]) -> bool:
    """Whether PyTorch's dispatcher has anything to add to a call. It costs more than the launch."""
    if torch.compiler.is_compiling() or not _FITS:
        return True
    records = torch.is_grad_enabled()
    for t in tensors:
        if t is not None and (
            type(t) not in _PLAIN_TYPES or t.is_neg() or (records and t.requires_grad)
        ):
            return True
    return bool(
        torch._C._is_any_autocast_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def describe_operand(tensor: torch.Tensor) -> Matmul.Operand:
    return Matmul.Operand(
        row_stride=tensor.stride(-2),
        column_stride=tensor.stride(-1),
        batch_stride=tensor.stride(0) if tensor.dim() == 3 else 0,
        misaligned=tensor.data_ptr() % 16 != 0,
    )


class Kernel:
    """A launcher, with the shape of what it computes."""

    def __init__(self, launcher: Launcher, device: int, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._launcher = launcher
        self._device = device

    def run(
        self,
        a: int,
        b: int,
        bias: int,
        output: torch.Tensor,
        scales_and_offsets: tuple[int, ...] = (),
        tokens: int = 0,
    ) -> torch.Tensor:
        """Takes the addresses of operands with the signature that this kernel is filed under."""
        scratch = 0
        if size := self._launcher.workspace_size:
            # The allocator hands this out again only to later work on the same stream.
            workspace = output.new_empty(size, dtype=torch.uint8)
            scratch = workspace.data_ptr()
        stream = torch._C._cuda_getCurrentRawStream(self._device)
        addresses = a, b, bias, output.data_ptr(), scratch, *scales_and_offsets
        self._launcher._enqueue(addresses, stream, tokens)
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
        # The numbers of tokens that have plans of their own, by the rest of their problem.
        self.token_counts: dict[Hashable, set[int]] = {}
        self._retry_at: dict[Hashable, float] = {}
        self._paused_until = 0.0
        vars(self).pop("_client", None)

    @functools.cached_property
    def _client(self) -> Client:
        return LenientClient()

    def fetch(
        self,
        signature: Hashable,
        device: int,
        shape: tuple[int, ...],
        describe: Callable[[], Problem | None],
        beats_pytorch: Callable[[Kernel], bool | None] = lambda kernel: True,
    ) -> Kernel | None:
        """Asks the daemon, unless it is too soon to ask again. `describe` may decline with None.

        If the daemon had no baseline, `beats_pytorch` decides, or returns None if it cannot yet.
        """
        started = time.monotonic()
        if signature in self.known or started < max(
            self._paused_until, self._retry_at.get(signature, 0)
        ):
            return self.known.get(signature)
        if not _FITS or (problem := describe()) is None:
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
            if result.plan.prefer_cublas and self.settings.allow_cublas:
                return self.known.setdefault(signature, None)
            kernel = Kernel(RangeLauncher(result.plan, device), device, shape)
            wins = (
                result.cublas_microseconds
                or not self.settings.allow_cublas
                or beats_pytorch(kernel)
            )
            if wins is None:
                self._retry_at[signature] = time.monotonic() + _POLL_INTERVAL
                return None
            return self.known.setdefault(signature, kernel if wins else None)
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
    `allow_cublas`, the daemon's kernels run even where cuBLAS or PyTorch was faster.
    """
    if math.isnan(max_wait) or max_wait < 0:
        raise ValueError(f"max_wait must be 0 or more seconds, not {max_wait}")
    kernels.reset(_Settings(max_wait, tuple(map(as_config, configs)), allow_cublas))
