"""mm and linear."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kerncache.gemm import Matmul, _calls, _plan_cache
from kerncache.gemm._calls import DTYPES, key_of, needs_operator
from kerncache.gemm._plan_cache import Call, Route
from kerncache.gemm._signature import MATMUL, Request

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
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
    if activation not in ACTIVATIONS:
        raise ValueError(f"activation must be relu, gelu, gelu_tanh or silu, not {activation!r}")
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return ACTIVATIONS[activation](F.linear(input, weight, bias))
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
        return ACTIVATIONS[activation](_matmul(a, b, bias, "none"))
    return _matmul(a, b, bias, activation)  # type: ignore[no-any-return]


def _autocast(tensor: Tensor) -> Tensor:
    return (
        tensor.to(torch.get_autocast_dtype(tensor.device.type))
        if tensor.dtype in DTYPES
        else tensor
    )


def _compute(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if (route := find_route(a, b, bias, activation)) and (choice := route.choose()):
        inputs = a.data_ptr(), b.data_ptr(), 0 if bias is None else bias.data_ptr()
        if route.run(choice, inputs, output := route.new_output(a)):
            return output
    return _with_pytorch(a, b, bias, activation)


def _with_pytorch(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    if bias is not None:
        return ACTIVATIONS[activation](torch.addmm(bias, a, b))
    return ACTIVATIONS[activation](torch.bmm(a, b) if a.dim() == 3 else torch.mm(a, b))


def find_route(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Route | None:
    if not (a.is_cuda and _calls.FITS):
        return None
    of_bias = None if bias is None else key_of(bias)
    key = key_of(a), key_of(b), of_bias, activation, _calls.matmul_settings(a.dtype)
    try:
        return _plan_cache.cache.routes[key]
    except KeyError:

        def call() -> Call | None:
            request = describe(a, b, bias, activation)
            return request and Call(request, (*a.shape[:-1], b.shape[-1]))

        return _plan_cache.cache.add_route(key, a, call)


def describe(a: Tensor, b: Tensor, bias: Tensor | None, activation: str) -> Request | None:
    """Returns None for operands that are PyTorch's to multiply, or to complain about."""
    if a.dtype not in DTYPES:  # FP8 needs scales.
        return None
    number = Matmul.Activation.Value(activation.upper())
    return _calls.describe(MATMUL, a, b=b, bias=bias, activation=number)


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
