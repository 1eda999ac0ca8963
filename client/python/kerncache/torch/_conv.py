"""The weight gradient of a 2-D convolution."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerncache._tools.torch.internals import fp32_precision
from kerncache.gemm import Conv2dWeightGrad, Problem
from kerncache.gemm._plan_cache import DTYPES, kernels

Pair = int | Sequence[int]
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
    a, b = grad_output.data_ptr(), input.data_ptr()
    if input.is_cuda and a % 16 == b % 16 == 0:
        geometry = tuple(weight_size), tuple(stride), tuple(padding), tuple(dilation)
        tensors = tuple((t.shape, t.dtype, t.device) for t in (input, grad_output))
        if kernel := kernels.fetch(
            (tensors, geometry, layout, _allows_tf32()),
            input.get_device(),
            geometry[0],
            lambda: describe(input, grad_output, *geometry),
        ):
            return kernel.run(a, b, 0, _empty(input, weight_size))
    result = _untyped.nn.grad.conv2d_weight(
        input, weight_size, grad_output, stride, padding, dilation
    )
    return _empty(input, weight_size).copy_(result)


def _empty(input: Tensor, weight_size: Sequence[int], *_: object) -> Tensor:
    return torch.empty(
        weight_size, dtype=input.dtype, device=input.device, memory_format=_memory_format(input)
    )


def _allows_tf32() -> bool:
    return fp32_precision("cudnn", "conv") == "tf32"


def describe(
    input: Tensor,
    grad_output: Tensor,
    weight_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Problem | None:
    """Returns None for operands that are PyTorch's to handle, or to complain about."""
    if not (
        input.dtype in DTYPES
        and (grad_output.dtype, grad_output.device) == (input.dtype, input.device)
        and input.dim() == len(weight_size) == 4
        and len(stride) == len(padding) == len(dilation) == 2
        and min(stride) > 0
        and input.shape[1] == weight_size[1]
        and input.numel() * grad_output.numel() > 0
    ):
        return None
    sides = zip(input.shape[2:], weight_size[2:], stride, padding, dilation, strict=True)
    result = [(size + 2 * p - d * (f - 1) - 1) // s + 1 for size, f, s, p, d in sides]
    if grad_output.shape != (input.shape[0], weight_size[0], *result):
        return None

    def size(pair: Sequence[int]) -> Conv2dWeightGrad.Size:
        return Conv2dWeightGrad.Size(height=pair[0], width=pair[1])

    return Problem(
        dtype=DTYPES[input.dtype],
        allow_tf32=input.dtype is torch.float32 and _allows_tf32(),
        conv2d_weight_grad=Conv2dWeightGrad(
            batch=input.shape[0],
            in_channels=input.shape[1],
            out_channels=weight_size[0],
            input=size(input.shape[2:]),
            filter=size(weight_size[2:]),
            stride=size(stride),
            padding=size(padding),
            dilation=size(dilation),
            channels_last=_memory_format(input) == torch.channels_last,
        ),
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
