"""The weight gradient of a 2-D convolution."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerncache.gemm import _calls, _plan_cache
from kerncache.gemm._plan_cache import Call, Route
from kerncache.gemm._signature import CONV_WEIGHT_GRAD, Request

Pair = int | Sequence[int]
Sizes = tuple[int, ...]
_untyped: Any = torch  # For the parts that have no annotations.


def conv2d_weight_grad(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> Tensor:
    """Like `torch.nn.grad.conv2d_weight` with one group. Channels-last if `input` is."""
    pairs = [
        [size, size] if isinstance(size, int) else list(size)
        for size in (stride, padding, dilation)
    ]
    return _weight_grad(input, list(weight_size), grad_output, *pairs)  # type: ignore[no-any-return]


def _memory_format(input: Tensor) -> torch.memory_format:
    last = input.is_contiguous(memory_format=torch.channels_last) and not input.is_contiguous()
    return torch.channels_last if last else torch.contiguous_format


def _compute(
    input: Tensor,
    weight_size: Sequence[int],
    grad_output: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    layout = _memory_format(input)
    input, grad_output = (t.contiguous(memory_format=layout) for t in (input, grad_output))
    geometry = tuple(weight_size), tuple(stride), tuple(padding), tuple(dilation)
    if (route := _find_route(input, grad_output, geometry)) and (choice := route.choose()):
        inputs = grad_output.data_ptr(), input.data_ptr(), 0
        if route.run(choice, inputs, output := _empty(input, weight_size)):
            return output
    result = _untyped.nn.grad.conv2d_weight(
        input, weight_size, grad_output, stride, padding, dilation
    )
    return _empty(input, weight_size).copy_(result)


def _empty(input: Tensor, weight_size: Sequence[int], *_: object) -> Tensor:
    return torch.empty(
        weight_size, dtype=input.dtype, device=input.device, memory_format=_memory_format(input)
    )


def _find_route(input: Tensor, grad_output: Tensor, geometry: tuple[Sizes, ...]) -> Route | None:
    if not (input.is_cuda and _calls.FITS):
        return None
    tensors = _calls.key_of(input), _calls.key_of(grad_output)
    key = tensors, geometry, _calls.conv_settings(input.dtype)
    try:
        return _plan_cache.cache.routes[key]
    except KeyError:

        def call() -> Call | None:
            request = describe(input, grad_output, *geometry)
            return request and Call(request, geometry[0])

        return _plan_cache.cache.add_route(key, input, call)


def describe(input: Tensor, grad_output: Tensor, *geometry: Sizes) -> Request | None:
    """Returns None for operands that are PyTorch's to handle, or to complain about."""
    if tuple(map(len, geometry)) != (4, 2, 2, 2):
        return None
    fields = dict(zip(("weight_sizes", "stride", "padding", "dilation"), geometry, strict=True))
    is_last = _memory_format(input) == torch.channels_last
    return _calls.describe(
        CONV_WEIGHT_GRAD, grad_output, input.dtype, b=input, channels_last=is_last, **fields
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    input, _, grad_output, *ctx.geometry = inputs
    ctx.save_for_backward(input, grad_output)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    input, grad_output = ctx.saved_tensors
    to_input = to_grad_output = None
    if ctx.needs_input_grad[0]:
        to_input = _untyped.nn.grad.conv2d_input(input.shape, grad, grad_output, *ctx.geometry)
    if ctx.needs_input_grad[2]:
        to_grad_output = F.conv2d(input, grad, None, *ctx.geometry)
    return to_input, None, to_grad_output, None, None, None


_weight_grad = torch.library.custom_op("kerncache::conv2d_weight_grad", _compute, mutates_args=())
_weight_grad.register_fake(_empty)
_weight_grad.register_autograd(_backward, setup_context=_save)
