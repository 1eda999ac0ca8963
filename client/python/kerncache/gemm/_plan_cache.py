"""Fetches the plans of kerncache.torch, in the thread that needs them."""

import ctypes
import dataclasses
import functools
import math
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from kerncache import _settings
from kerncache._client.api import Client, LenientClient
from kerncache._errors import Error
from kerncache._report import warn_once
from kerncache.gemm import Config, _calls, _native, _table
from kerncache.gemm._native import EntryFlag
from kerncache.gemm._ranges import FEW_SIZES, MAX_JOBS, range_around, series_of
from kerncache.gemm._signature import Request, with_field
from kerncache.gemm._tuning import as_config, await_result, batch_tune
from kerncache.v1 import tuner_pb2 as pb

# In seconds.
_POLL_INTERVAL = 0.5
_RETRY_AFTER_REFUSAL = 600.0

_FIELD_GPU_MODEL = 1
# By the number of buffers after the workspace: without those of an epilogue, and with them.
_PACK_ADDRESSES = {rest: struct.Struct(f"{5 + rest}P").pack for rest in (3, 9)}
_C: Any = torch._C
_empty_on_current_device: Any = _C._dynamo.guards._empty_strided_cuda if _calls.FITS else None


@dataclasses.dataclass
class Call:
    """An eligible call."""

    request: Request
    shape: tuple[int, ...]  # Of its result.
    # If not, a plan is served without a trial, and also on a part of the GPU.
    has_pytorch_kernel: bool = True
    # If not, each range of its series gets a job, however many there are.
    is_limited: bool = True


class Route:
    """Leads calls with equal operands and switches to their plan."""

    def __init__(self, cache: "_PlanCache", call: Call, device: int) -> None:
        self.call, self.device, self.shape = call, device, call.shape
        self.is_fetched = False
        self._cache, self._library = cache, cache.plans.library
        self._gemm = _native.Gemm(
            cache.plans.owner, call.request.open_field, call.request.signature
        )
        # As an object of ctypes, it needs no conversion in each call.
        self._address = ctypes.c_void_p(ctypes.addressof(self._gemm))
        self._strides = torch.empty(call.shape, device="meta").stride()

    def new_output(self, like: Tensor) -> Tensor:
        """Allocates as Inductor's code does, in a fraction of the time of `new_empty`."""
        if _C._cuda_getDevice() != self.device:
            return like.new_empty(self.shape)
        output: Tensor = _empty_on_current_device(self.shape, self._strides, like.dtype)
        return output

    def choose(self) -> _native.Choice | None:
        """Returns None if PyTorch is to compute the result."""
        if not self.is_fetched:
            self.is_fetched = self._cache.fetch(self)
        stream = _C._cuda_getCurrentRawStream(self.device)
        carve_out = _C._get_sm_carveout_experimental() or 0
        choice: _native.Choice = self._library.kerncache_choose(
            self._address, self.device, stream, _calls.phase(), carve_out
        )
        return choice if choice.entry else None

    def run(
        self,
        choice: _native.Choice,
        inputs: tuple[int, int, int],
        output: Tensor,
        rest: tuple[int, ...] = (0, 0, 0),
        baseline: Callable[[], bool] | None = None,
    ) -> bool:
        """Takes the addresses of A, B and the bias, and the `rest` in the order of Plan.Buffer.

        Returns False if PyTorch must compute it. If the choice wants a trial, that is queued,
        against `baseline`.
        """
        scratch = 0
        if size := choice.workspace_size:
            try:  # The allocator hands this out again only to later work on the same stream.
                workspace = output.new_empty(size, dtype=torch.uint8)
            except torch.OutOfMemoryError:
                self._library.kerncache_retire(choice.entry, self._address)
                return False
            scratch = workspace.data_ptr()
        addresses = _PACK_ADDRESSES[len(rest)](*inputs, output.data_ptr(), scratch, *rest)
        stream = _C._cuda_getCurrentRawStream(self.device)
        given = choice.entry, self._address, self.device, addresses, stream
        if baseline:
            self._library.kerncache_try(*given, _native.Baseline(lambda _: baseline()), None)
            return False
        if failed := self._library.kerncache_run(*given):
            _table.warn_of_failure(_native.last_error())
        return not failed


@dataclasses.dataclass
class _Settings:
    max_wait: float = 60.0
    configs: tuple[Config, ...] = ()
    allow_cublas: bool = True


class _PlanCache:
    def __init__(self, settings: _Settings) -> None:
        self.settings = settings
        # By all that a call's eligibility depends on. None where PyTorch is to compute it.
        self.routes: dict[Hashable, Route | None] = {}
        self._jobs: dict[Hashable, set[Request]] = defaultdict(set)  # By series.
        self._settled: set[Request] = set()
        # For each request that PyTorch has stood in for.
        self._retry_at: dict[Request, float] = {}
        self._paused_until = 0.0

    @functools.cached_property
    def plans(self) -> _table.Plans:
        return _table.Plans()

    @functools.cached_property
    def _client(self) -> Client:
        return LenientClient()

    def add_route(self, key: Hashable, a: Tensor, call: Callable[[], Call | None]) -> Route | None:
        route, device = None, a.device.index or 0
        if _has_launcher() and (made := call()):
            # Here each device counts as a model of its own.
            signature = with_field(made.request.signature, _FIELD_GPU_MODEL, device)
            made.request = made.request._replace(signature=signature)
            route = Route(self, made, device)
        self.routes[key] = route
        return route

    def fetch(self, route: Route) -> bool:
        """Asks the daemon, unless it is too soon to ask again. Returns whether that is all."""
        started, own = time.monotonic(), route.call.request
        if own in self._settled:
            return True
        if started < max(self._paused_until, self._retry_at.get(own, 0)):
            self._retry_at.setdefault(own, 0)
            return False
        try:
            if self._fetch(route):
                self._settled.add(own)
                return True
            self._retry_at[own] = time.monotonic() + _POLL_INTERVAL
        except Error as error:
            warn_once(f"gemm {error.code}", f"{error}; using PyTorch's own kernels")
            now, self._retry_at[own] = time.monotonic(), 0
            if error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                # However long the outage, it takes no more than a tenth of the job's time.
                self._paused_until = now + max(1.0, 10 * (now - started))
            else:
                self._retry_at[own] = now + _RETRY_AFTER_REFUSAL
        return False

    def _fetch(self, route: Route) -> bool:
        """A stored plan for the size itself is always used. Jobs are limited."""
        own = route.call.request
        jobs = self._jobs[series_of(own.signature, own.open_field)]
        choices = [(own, FEW_SIZES if own.open_field else MAX_JOBS)]
        choices += [(range_around(*own[:2]), MAX_JOBS)] if own.open_field else []
        for request, most_jobs in choices:
            if request in self._settled:
                return True
            is_last = request is choices[-1][0]
            has_room = len(jobs) < most_jobs or (is_last and not route.call.is_limited)
            if request in jobs or (has_room and not _settings.FREEZE_GEMMS.get()):
                is_new = request not in jobs
                jobs.add(request)
                max_wait = self.settings.max_wait if is_new else 0
                result = await_result(self._client, self._message(request, route), max_wait)
                return result is not None and self._install(request, route, result)
            messages = [self._message(request, route)]
            (answer,) = batch_tune(self._client._transport, messages, stored_only=True)
            if answer.event.HasField("result"):
                return self._install(request, route, answer.event.result)
        return True

    def _message(self, request: Request, route: Route) -> pb.TuneRequest:
        return pb.TuneRequest(
            problem=request.problem(),
            gpu_model=torch.cuda.get_device_name(route.device),
            configs=self.settings.configs,
            visible_gpus=_table.visible_gpus(),
        )

    def _install(self, request: Request, route: Route, result: pb.TuneResult) -> bool:
        allow_cublas = self.settings.allow_cublas
        is_forced = not (allow_cublas and route.call.has_pytorch_kernel)
        flags = EntryFlag.ALWAYS if is_forced else _table.trial_flag(request, result)
        loses = result.plan.prefer_cublas and allow_cublas
        loses |= flags == EntryFlag.ON_TRIAL and _settings.FREEZE_GEMMS.get()
        if not any(request.covers(other) for other in self._retry_at):
            flags |= EntryFlag.AT_ONCE
        if request.is_range:
            self._settled.add(request)
        self.plans.install(request, None if loses else result.plan, flags)
        return True


@functools.cache
def _has_launcher() -> bool:
    try:
        _native.library()
    except Error as error:
        warn_once("launcher", f"kerncache.torch uses PyTorch's own kernels: {error}")
        return False
    return True


cache = _PlanCache(_Settings())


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
    global cache
    cache = _PlanCache(_Settings(max_wait, tuple(map(as_config, configs)), allow_cublas))
