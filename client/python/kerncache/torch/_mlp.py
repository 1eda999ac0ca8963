"""mlp and gated_mlp."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from kerncache.gemm._calls import needs_operator
from kerncache.torch import _fused
from kerncache.torch._matmul import ACTIVATIONS, linear, mm


def mlp(
    input: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    *,
    activation: str = "gelu",
) -> Tensor:
    """Returns two linear layers with "relu", "gelu", "gelu_tanh" or "silu" between them.

    The activation and its gradient are fused into the GEMMs beside them.
    """
    _check(activation)
    if not _is_fusable(input, [up_weight], down_weight, up_bias, down_bias):
        hidden = ACTIVATIONS[activation](F.linear(input, up_weight, up_bias))
        return F.linear(hidden, down_weight, down_bias)
    tensors = input.flatten(end_dim=-2), up_weight, down_weight, up_bias, down_bias
    if _needs_grad(tensors):
        result = _Mlp.apply(activation, *tensors)  # type: ignore[no-untyped-call]
    else:
        hidden = linear(tensors[0], up_weight, up_bias, activation=activation)
        result = linear(hidden, down_weight, down_bias)
    return _unflattened(result, input)


def gated_mlp(
    input: Tensor,
    gate_weight: Tensor,
    up_weight: Tensor,
    down_weight: Tensor,
    *,
    activation: str = "silu",
) -> Tensor:
    """Returns `down(activation(gate(input)) * up(input))`, as in SwiGLU and GeGLU.

    The activation and its gradients are fused into the GEMMs beside them.
    """
    _check(activation)
    if not _is_fusable(input, [gate_weight, up_weight], down_weight):
        gate = ACTIVATIONS[activation](F.linear(input, gate_weight))
        return F.linear(gate * F.linear(input, up_weight), down_weight)
    x = input.flatten(end_dim=-2)
    if _needs_grad(tensors := (x, gate_weight, up_weight, down_weight)):
        result = _GatedMlp.apply(activation, *tensors)  # type: ignore[no-untyped-call]
    else:
        (hidden,) = _fused.gated(x, up_weight, linear(x, gate_weight), activation, saves=False)
        result = linear(hidden, down_weight)
    return _unflattened(result, input)


def _check(activation: str) -> None:
    if activation not in _fused.NAMES:
        raise ValueError(f"activation must be relu, gelu, gelu_tanh or silu, not {activation!r}")


def _is_fusable(
    input: Tensor,
    weights: list[Tensor],
    down_weight: Tensor,
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
) -> bool:
    """All else is PyTorch's to compute, to compile, or to complain about."""
    if needs_operator([input, *weights, down_weight, up_bias, down_bias], records=False):
        return False
    if input.dim() < 2 or down_weight.dim() != 2 or input.element_size() != 2:
        return False
    outer, inner = down_weight.shape
    return (
        all(each.shape == (inner, input.shape[-1]) for each in weights)
        and (up_bias is None or up_bias.shape == (inner,))
        and (down_bias is None or down_bias.shape == (outer,))
    )


def _needs_grad(tensors: tuple[Tensor | None, ...]) -> bool:
    return torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)


def _unflattened(result: Tensor, input: Tensor) -> Tensor:
    return result if input.dim() == 2 else result.view(*input.shape[:-1], result.shape[1])


class _Mlp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        activation: str,
        x: Tensor,
        up_weight: Tensor,
        down_weight: Tensor,
        up_bias: Tensor | None,
        down_bias: Tensor | None,
    ) -> Tensor:
        up, hidden = _fused.activated(x, up_weight, up_bias, activation)
        ctx.activation = activation
        # As in PyTorch, what only a frozen weight's gradient would need is not kept.
        _, _, needs_up, needs_down, *_ = ctx.needs_input_grad
        kept = x if needs_up else None, hidden if needs_down else None
        ctx.save_for_backward(*kept, up, up_weight, down_weight)
        return linear(hidden, down_weight, down_bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, hidden, up, up_weight, down_weight = ctx.saved_tensors
        _, needs_x, needs_up, needs_down, needs_up_bias, needs_down_bias = ctx.needs_input_grad
        of_up, *of_bias = _fused.activation_gradient(
            grad, down_weight, up, ctx.activation, sums=needs_up_bias
        )
        return (
            None,
            mm(of_up, up_weight) if needs_x else None,
            mm(of_up.t(), x) if needs_up else None,
            mm(grad.t(), hidden) if needs_down else None,
            of_bias[0] if needs_up_bias else None,
            grad.sum(0) if needs_down_bias else None,
        )


class _GatedMlp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        activation: str,
        x: Tensor,
        gate_weight: Tensor,
        up_weight: Tensor,
        down_weight: Tensor,
    ) -> Tensor:
        gate = linear(x, gate_weight)
        up, hidden = _fused.gated(x, up_weight, gate, activation, saves=True)
        ctx.activation = activation
        _, _, needs_gate, needs_up, needs_down = ctx.needs_input_grad
        kept = x if needs_gate or needs_up else None, hidden if needs_down else None
        ctx.save_for_backward(*kept, gate, up, gate_weight, up_weight, down_weight)
        return linear(hidden, down_weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, hidden, gate, up, gate_weight, up_weight, down_weight = ctx.saved_tensors
        _, needs_x, needs_gate, needs_up, needs_down = ctx.needs_input_grad
        of_gate, of_up = _fused.gate_gradients(grad, down_weight, gate, up, ctx.activation)
        return (
            None,
            _fused.added(of_up, up_weight, mm(of_gate, gate_weight)) if needs_x else None,
            mm(of_gate.t(), x) if needs_gate else None,
            mm(of_up.t(), x) if needs_up else None,
            mm(grad.t(), hidden) if needs_down else None,
        )
