"""Launches a plan on buffers that the caller gives by address."""

import itertools
import struct

from kerncache._errors import Error
from kerncache.gemm import _native
from kerncache.v1 import tuner_pb2 as pb

Span = tuple[int, int]


class Launcher:
    """A plan's kernels, loaded on one device. Thread-safe.

    A plan that this package does not fully understand raises `kerncache.Error`.
    """

    def __init__(self, plan: pb.Plan, device: int = 0) -> None:
        self._handle = _native.read_plan(plan)
        if plan.version != 1:
            raise Error("UNIMPLEMENTED", "the plan is for a range, which only kerncache.torch runs")
        self.plan = plan
        self._library, self._device = _native.library(), device
        self.workspace_size: int = self._library.kerncache_workspace_size(self._handle)
        _native.check(self._library.kerncache_load(self._handle, device))

    def launch(
        self,
        *,
        a: Span = (0, 0),
        b: Span = (0, 0),
        bias: Span = (0, 0),
        output: Span = (0, 0),
        workspace: Span = (0, 0),
        a_scales: Span = (0, 0),
        b_scales: Span = (0, 0),
        offsets: Span = (0, 0),
        input_1: Span = (0, 0),
        input_2: Span = (0, 0),
        input_3: Span = (0, 0),
        output_2: Span = (0, 0),
        output_3: Span = (0, 0),
        column_sums: Span = (0, 0),
        stream: int = 0,
    ) -> None:
        """Queues the plan's steps, even if it prefers cuBLAS.

        Each buffer is an address and a size in bytes, with the strides in `plan.problem`. One that
        is too small, misaligned or overlapping raises ValueError, and nothing is launched.
        """
        spans: tuple[Span, ...] = a, b, bias, output, workspace, a_scales, b_scales, offsets
        spans += input_1, input_2, input_3, output_2, output_3, column_sums
        try:
            buffers = struct.pack("PN" * len(spans), *itertools.chain(*spans))
        except struct.error as error:
            raise ValueError(f"each buffer must be an address and a size: {error}") from None
        launch = self._library.kerncache_launch
        _native.check(launch(self._handle, self._device, 0, buffers, len(spans), stream))
