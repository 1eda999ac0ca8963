"""mm and linear."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerncache._tools.torch.internals import fp32_precision
from kerncache.gemm import Matmul, Problem
from kerncache.gemm._plan_cache import DTYPES, Kernel, describe_operand, kernels, needs_operator

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def mm(a: Tensor, b: Tensor) -> Tensor:
    """Returns `a @ b`, for two matrices or two equally long batches of them, with any strides."""
    return _dispatch(a, b, None, "none")


def linear(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, activation: str | None = None
) -> Tensor:
    """Returns `F.linear`, followed by "relu", "gelu", "gelu_tanh" or "silu" if one is named.

    The activation is fused into the kernel unless autograd needs what went into it.
    """
    activation = activation or "none"
    if activation not in _ACTIVATIONS:
        raise ValueError(f"activation must be relu, gelu, gelu_tanh or silu, not {activation!r}")
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return _ACTIVATIONS[activation](F.linear(input, weight, bias))
    if input.dim() == 2:
        return _dispatch(input, weight.t(), bias, activation)
    rows = input.unsqueeze(0).flatten(end_dim=-2)
    return _dispatch(rows, weight.t(), bias, activation).view(*input.shape[:-1], weight.shape[0])


def _dispatch(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if not needs_operator((a, b, bias)):
        return _compute(a, b, bias, activation)

    needs_grad = torch.is_grad_enabled() and (
        a.requires_grad or b.requires_grad or (bias is not None and bias.requires_grad)
    )
    if torch.is_autocast_enabled(a.device.type):
        a, b, bias = _autocast(a), _autocast(b), None if bias is None else _autocast(bias)
    if needs_grad:
        return _ACTIVATIONS[activation](_matmul(a, b, bias, "none"))
    return _matmul(a, b, bias, activation)  # type: ignore[no-any-return]


def _autocast(tensor: Tensor) -> Tensor:
    return (
        tensor.to(torch.get_autocast_dtype(tensor.device.type))
        if tensor.dtype in DTYPES
        else tensor
    )


def _compute(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if kernel := find_kernel(a, b, bias, activation):
        bias_address = 0 if bias is None else bias.data_ptr()
        return kernel.run(a.data_ptr(), b.data_ptr(), bias_address, a.new_empty(kernel.shape))
    return _with_pytorch(a, b, bias, activation)


def _with_pytorch(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if bias is not None:
        return _ACTIVATIONS[activation](torch.addmm(bias, a, b))
    return _ACTIVATIONS[activation](torch.bmm(a, b) if a.dim() == 3 else torch.mm(a, b))


def find_kernel(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Kernel | None:
    """The signature holds all that a plan assumes, so no kernel meets operands unfit for it."""
    if not a.is_cuda:
        return None
    signature = (
        (a.shape, a.stride(), a.dtype, a.get_device(), a.data_ptr() % 16 == 0),
        (b.shape, b.stride(), b.dtype, b.get_device(), b.data_ptr() % 16 == 0),
        None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.get_device()),
        activation,
        _may_lose_precision(a.dtype),
    )
    try:
        return kernels.known[signature]
    except KeyError:
        shape = (*a.shape[:-1], *b.shape[-1:])
        return kernels.fetch(
            signature, a.get_device(), shape, lambda: describe(a, b, bias, activation)
        )


def _may_lose_precision(dtype: torch.dtype) -> bool:
    flags = torch.backends.cuda.matmul
    if dtype is torch.bfloat16:
        return bool(flags.allow_bf16_reduced_precision_reduction)
    if dtype is torch.float16:
        return bool(flags.allow_fp16_reduced_precision_reduction)
    return fp32_precision("cuda", "matmul") == "tf32"


def describe(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Problem | None:
    """Returns None for operands that are PyTorch's to multiply, or to complain about."""
    if not (
        a.dtype in DTYPES
        and all((t.dtype, t.device) == (a.dtype, a.device) for t in (b, bias) if t is not None)
        and a.dim() == b.dim() in (2, 3)
        and (*a.shape[:-2], a.shape[-1]) == b.shape[:-1]
        and (bias is None or (bias.shape == b.shape[-1:] and bias.is_contiguous()))
        and a.numel() * b.numel() > 0
    ):
        return None

    may_lose, is_fp32 = _may_lose_precision(a.dtype), a.dtype is torch.float32
    return Problem(
        dtype=DTYPES[a.dtype],
        allow_tf32=may_lose and is_fp32,
        allow_reduced_precision_reduction=may_lose and not is_fp32,
        matmul=Matmul(
            m=a.shape[-2],
            n=b.shape[-1],
            k=a.shape[-1],
            batch=a.shape[0] if a.dim() == 3 else 1,
            a=describe_operand(a),
            b=describe_operand(b),
            bias=bias is not None,
            activation=activation.upper(),
        ),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, _, activation = inputs
    if activation != "none":
        raise RuntimeError("a fused activation has no gradient: call kerncache.torch.linear")
    ctx.save_for_backward(a, b)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    needs_a, needs_b, needs_bias = ctx.needs_input_grad[:3]
    grad_b = None
    if needs_b:  # In the layout of b, which spares a copy when it is a transposed weight.
        grad_b = mm(grad.mT, a).mT if b.stride(-2) == 1 else mm(a.mT, grad)
    return mm(grad, b.mT) if needs_a else None, grad_b, grad.sum(0) if needs_bias else None, None


_matmul = torch.library.custom_op("kerncache::matmul", _compute, mutates_args=())
_matmul.register_fake(_with_pytorch)
_matmul.register_autograd(_backward, setup_context=_save)
