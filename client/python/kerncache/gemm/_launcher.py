"""Launches a plan. All that does not depend on the buffers is prepared once."""

import ctypes
import functools
import threading
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p
from typing import Any

from kerncache._errors import Error
from kerncache.gemm import _driver
from kerncache.gemm._ranges import evaluate
from kerncache.v1 import tuner_pb2 as pb

Span = tuple[int, int]

_WRITTEN = (pb.Plan.OUTPUT, pb.Plan.WORKSPACE)
_BUFFERS = range(pb.Plan.A, pb.Plan.OFFSETS + 1)
_MAX_ARGUMENT_SIZE = 4096
_TENSOR_MAP_SIZE = 128
_TENSOR_MAP_ALIGNMENT = 64


class Launcher:
    """A plan's kernels, loaded on one device. Thread-safe.

    A plan that this package does not fully understand raises `kerncache.Error`.
    """

    _NEWEST_VERSION = 1

    def __init__(self, plan: pb.Plan, device: int = 0) -> None:
        if not understood(plan, self._NEWEST_VERSION):
            raise Error("UNIMPLEMENTED", "the plan is malformed, or newer than this package")
        self.plan = plan
        self._needs = {need.buffer: need for need in plan.requirements}
        workspace = self._needs.get(pb.Plan.WORKSPACE)
        self.workspace_size = workspace.size if workspace else 0
        self._cuda = _driver.library()
        self._context = _driver.primary_context(device)
        self._steps = [_Step(step, device) for step in plan.steps]
        self._size = 0
        self._lock = threading.Lock()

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
        stream: int = 0,
    ) -> None:
        """Queues the plan's steps, even if it prefers cuBLAS.

        Each buffer is an address and a size in bytes, with the strides in `plan.problem`. One that
        is too small, misaligned or overlapping raises ValueError, and nothing is launched.
        """
        given = a, b, bias, output, workspace, a_scales, b_scales, offsets
        spans = dict(zip(_BUFFERS, given, strict=True))
        for buffer, need in self._needs.items():
            name, (address, size) = pb.Plan.Buffer.Name(buffer), spans[buffer]
            if size < need.size:
                raise ValueError(f"{name} has {size} bytes, and the plan needs {need.size}")
            if address % need.alignment:
                raise ValueError(f"{name} is not aligned to {need.alignment} bytes")
            for other in self._needs if buffer in _WRITTEN else ():
                if (
                    other != buffer
                    and -need.size < address - spans[other][0] < self._needs[other].size
                ):
                    raise ValueError(f"{name} overlaps {pb.Plan.Buffer.Name(other)}")
        self._enqueue([address for address, _ in spans.values()], stream)

    def _enqueue(self, addresses: Sequence[int], stream: int, size: int = 0) -> None:
        """Takes an address for each buffer, in order, that is known to meet its requirements.

        A plan for a range needs the `size` that it leaves open.
        """
        cuda = self._cuda
        with self._lock:
            if size != self._size:
                for step in self._steps:
                    step.fill_in(size)
                self._size = size
            if result := cuda.cuCtxPushCurrent_v2(self._context):
                _driver.check(result)
            try:
                for step in self._steps:
                    step.enqueue(cuda, addresses, stream)
            finally:
                cuda.cuCtxPopCurrent_v2(None)


class RangeLauncher(Launcher):
    """Takes plans for ranges too, whose buffers `launch` could not check."""

    _NEWEST_VERSION = 2


class _TensorMap:
    """A tensor map within a step's argument."""

    def __init__(self, patch: pb.Plan.Patch, argument: int) -> None:
        recipe, rank = patch.tensor_map, len(patch.tensor_map.sizes)
        self.buffer = _BUFFERS.index(patch.buffer)
        self.offset = patch.buffer_offset
        self.address = c_void_p()
        self._recipe = recipe
        self._sizes, self._box = _array(c_uint64, recipe.sizes), _array(c_uint, recipe.box)
        box: tuple[object, ...]
        if recipe.HasField("im2col"):
            im2col = recipe.im2col
            corners = _array(c_int, im2col.lower_corner), _array(c_int, im2col.upper_corner)
            box = *corners, *recipe.box, _array(c_uint, im2col.element_strides)
            encode = _driver.library().cuTensorMapEncodeIm2col
        else:
            box = self._box, _array(c_uint, [1] * rank)
            encode = _driver.library().cuTensorMapEncodeTiled
        target = c_void_p(argument + patch.argument_offset)
        tensor = self.address, self._sizes, _array(c_uint64, recipe.strides)
        options = 0, recipe.swizzle, recipe.l2_promotion, 0
        self.encode = functools.partial(
            encode, target, recipe.data_type, rank, *tensor, *box, *options
        )

    def fill_in(self, size: int) -> None:
        for values, formula in (
            (self._sizes, self._recipe.open_size),
            (self._box, self._recipe.open_box),
        ):
            if formula.divisor:
                values[1] = evaluate(formula, size)
                self.address.value = None  # It must be encoded again.


def _array(element: Any, values: Sequence[object]) -> Any:
    return (element * len(values))(*values)


class _Step:
    def __init__(self, step: pb.Plan.Step, device: int) -> None:
        self._memory = ctypes.create_string_buffer(len(step.argument) + _TENSOR_MAP_ALIGNMENT)
        argument = ctypes.addressof(self._memory)
        argument += -argument % _TENSOR_MAP_ALIGNMENT
        ctypes.memmove(argument, step.argument, len(step.argument))

        self._open_grid = step.open_grid
        self._open_words = [
            (c_int.from_address(argument + word.argument_offset), word.value)
            for word in step.open_words
        ]
        self._maps = [_TensorMap(p, argument) for p in step.patches if p.HasField("tensor_map")]
        self._pointers = [
            (
                c_uint64.from_address(argument + p.argument_offset),
                _BUFFERS.index(p.buffer),
                p.buffer_offset,
            )
            for p in step.patches
            if not p.HasField("tensor_map")
        ]

        attributes = []
        if step.cluster > 1:
            attributes.append((_driver.CLUSTER_DIMENSION, 0, (step.cluster, 1, 1)))
        if step.early_start:
            attributes.append((_driver.PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1, 0, 0)))
        self._config = _driver.LaunchConfig(
            grid=(step.grid, 1, 1),
            block=(step.block, 1, 1),
            shared_memory=step.shared_memory,
            attributes=_array(_driver.LaunchAttribute, attributes),
            attribute_count=len(attributes),
        )
        function = _driver.load_function(device, step.cubin, step.entry_point, step.shared_memory)
        self._launch_arguments = (byref(self._config), function, (c_void_p * 1)(argument), None)

    def fill_in(self, size: int) -> None:
        if self._open_grid.divisor:
            self._config.grid[0] = evaluate(self._open_grid, size)
        for word, formula in self._open_words:
            word.value = evaluate(formula, size)
        for tensor_map in self._maps:
            tensor_map.fill_in(size)

    def enqueue(self, cuda: ctypes.CDLL, addresses: Sequence[int], stream: int) -> None:
        for pointer, buffer, offset in self._pointers:
            pointer.value = addresses[buffer] + offset
        for tensor_map in self._maps:
            address = addresses[tensor_map.buffer] + tensor_map.offset
            if tensor_map.address.value != address:
                tensor_map.address.value = address
                if result := tensor_map.encode():
                    tensor_map.address.value = None
                    _driver.check(result)
        self._config.stream = stream
        if result := cuda.cuLaunchKernelEx(*self._launch_arguments):
            _driver.check(result)


def _is_whole(recipe: pb.Plan.TensorMap) -> bool:
    rank, im2col = len(recipe.sizes), recipe.im2col
    if not recipe.HasField("im2col"):
        return len(recipe.strides) + 1 == len(recipe.box) == rank
    lists = (
        recipe.strides,
        recipe.box,
        im2col.lower_corner,
        im2col.upper_corner,
        im2col.element_strides,
    )
    return [len(values) for values in lists] == [rank - 1, 2, rank - 2, rank - 2, rank]


def understood(plan: pb.Plan, newest_version: int = 1) -> bool:
    known = pb.Plan()
    known.CopyFrom(plan)
    known.DiscardUnknownFields()
    buffers = {need.buffer for need in plan.requirements}

    def fits(patch: pb.Plan.Patch, step: pb.Plan.Step) -> bool:
        is_map = patch.HasField("tensor_map")
        end = patch.argument_offset + (_TENSOR_MAP_SIZE if is_map else 8)
        return (
            patch.buffer in buffers
            and end <= len(step.argument)
            and (not is_map or _is_whole(patch.tensor_map))
        )

    return (
        1 <= plan.version <= newest_version
        and known.ByteSize() == plan.ByteSize()
        and all(need.buffer in _BUFFERS and need.alignment for need in plan.requirements)
        and all(len(step.argument) <= _MAX_ARGUMENT_SIZE for step in plan.steps)
        and all(w.argument_offset + 4 <= len(s.argument) for s in plan.steps for w in s.open_words)
        and all(fits(patch, step) for step in plan.steps for patch in step.patches)
    )
