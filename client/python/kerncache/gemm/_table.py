"""The process's table of plans, which kerncache.torch and --gemms both fill."""

import ctypes
import itertools
import os
from collections.abc import Iterator
from typing import NamedTuple

import torch

from kerncache._report import warn_once
from kerncache.gemm import _native, _signature
from kerncache.gemm._native import EntryFlag
from kerncache.gemm._signature import MatmulSignature, Request, Signature
from kerncache.v1 import tuner_pb2 as pb

_USAGES_AT_ONCE = 32

_owners = itertools.count(1)


class Usage(NamedTuple):
    signature: Signature
    open_field: int
    calls: int
    served: int


class Plans:
    """The part of the table that one owner sees. Raises `Error` without the launcher."""

    def __init__(self) -> None:
        self.owner = next(_owners)
        self.library = _native.library()

    def install(self, request: Request, plan: pb.Plan | None, flags: int = 0) -> None:
        """None leaves the request's GEMMs to PyTorch. Raises `Error` if it is not understood."""
        handle = None if plan is None else _native.read_plan(plan)
        gemm = _native.Gemm(self.owner, request.open_field, request.signature)
        self.library.kerncache_install(ctypes.byref(gemm), request.least, handle, flags)

    def take_usage(self) -> Iterator[list[Usage]]:
        """Yields the counts in portions that each take less than a millisecond to work through."""
        count, taken = _USAGES_AT_ONCE, (_native.Usage * _USAGES_AT_ONCE)()
        while count == _USAGES_AT_ONCE:
            count = self.library.kerncache_take_usage(self.owner, taken, _USAGES_AT_ONCE)
            yield [
                Usage(_signature.read(u.gemm.fields[:]), u.gemm.open_field, u.calls, u.served)
                for u in taken[:count]
            ]


def trial_flag(request: Request, result: pb.TuneResult) -> int:
    """The daemon has no baseline for groups, or for scales with unusual strides."""
    s = request.signature
    is_fp8_or_grouped = isinstance(s, MatmulSignature) and bool(s.fp8_b_dtype or s.groups)
    return EntryFlag.ON_TRIAL if is_fp8_or_grouped and not result.cublas_microseconds else 0


def warn_of_failure(error: str) -> None:
    warn_once("launch", f"a tuned kernel failed with {error}; using PyTorch's")


def visible_gpus() -> str:
    """For `TuneRequest`. In a container, CUDA's numbers need not be the daemon's."""
    if (names := os.environ.get("CUDA_VISIBLE_DEVICES", "")).startswith("MIG-"):
        return names
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ",".join(f"GPU-{device.uuid}" for device in devices)
