"""The GEMMs of an MLP that have an epilogue, each beside the way in which PyTorch computes it."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kerncache.gemm import _calls, _epilogues, _fp8_and_grouped, _plan_cache
from kerncache.gemm._epilogues import Value
from kerncache.gemm._plan_cache import Call
from kerncache.gemm._signature import MATMUL
from kerncache.torch._matmul import ACTIVATIONS, linear, mm

_aten = torch.ops.aten
# The activations' gradients, given that of their result and their input.
_BACKWARDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda grad, x: _aten.threshold_backward(grad, x, 0),
    "gelu": _aten.gelu_backward,
    "gelu_tanh": functools.partial(_aten.gelu_backward, approximate="tanh"),
    "silu": _aten.silu_backward,
}
NAMES = tuple(_BACKWARDS)


def _activate(name: str, x: Value) -> tuple[Value, Value]:
    """Returns the result and the derivative. The compiler drops the steps that no store needs."""
    if name == "relu":
        return x.then("MAXIMUM", 0), x.then("IF_POSITIVE", 1, 0)
    if name == "gelu":
        weight = (x * math.sqrt(0.5)).then("ERF") * 0.5 + 0.5
        slope = (x * x * -0.5).then("EXP") * (2 * math.pi) ** -0.5
    elif name == "gelu_tanh":  # A half of 1 + tanh(y) is sigmoid(2y).
        factor, square = math.sqrt(8 / math.pi), x * x
        weight = (x * (square * (0.044715 * factor) + factor)).then("SIGMOID")
        slope = weight * (1 - weight) * (square * (3 * 0.044715 * factor) + factor)
    else:
        weight = x.then("SIGMOID")
        slope = weight * (1 - weight)
    return x * weight, weight + x * slope


def activated(x: Tensor, weight: Tensor, bias: Tensor | None, name: str) -> list[Tensor]:
    """Returns a linear layer's result, and that after the activation."""
    inputs = [] if bias is None else [bias]
    if outputs := _run(x, weight.t(), inputs, _activated(name, bias is not None)):
        return outputs
    return [product := linear(x, weight, bias), ACTIVATIONS[name](product)]


def gated(x: Tensor, weight: Tensor, gate: Tensor, name: str, saves: bool) -> list[Tensor]:
    """Returns a linear layer's result if it `saves`, and then that times the activated gate."""
    if outputs := _run(x, weight.t(), [gate], _gated(name, saves)):
        return outputs
    product = linear(x, weight)
    return [product] * saves + [ACTIVATIONS[name](gate) * product]


def activation_gradient(
    grad: Tensor, weight: Tensor, x: Tensor, name: str, sums: bool
) -> list[Tensor]:
    """Goes back through a linear layer and the activation of `x`. It may add the columns' sums."""
    if outputs := _run(grad, weight, [x], _activation_gradient(name, sums)):
        return outputs
    result = _BACKWARDS[name](mm(grad, weight), x)
    return [result, result.sum(0)] if sums else [result]


def gate_gradients(
    grad: Tensor, weight: Tensor, gate: Tensor, up: Tensor, name: str
) -> list[Tensor]:
    """The same for a gated activation. Returns the gradients of `gate` and of `up`."""
    if outputs := _run(grad, weight, [gate, up], _gate_gradients(name)):
        return outputs
    product = mm(grad, weight)
    return [_BACKWARDS[name](product * up, gate), product * ACTIVATIONS[name](gate)]


def added(a: Tensor, b: Tensor, addend: Tensor) -> Tensor:
    """Returns `a @ b + addend`, and may overwrite the addend."""
    outputs = _run(a, b, [addend], _added())
    return outputs[0] if outputs else addend.addmm_(a, b)


class _Epilogue(NamedTuple):
    number: int
    stores: int
    sums_columns: bool

    @staticmethod
    def of(formula: Callable[[Value], list[Value]], sums_columns: bool = False) -> "_Epilogue":
        """It stores what `formula` returns, and may sum the columns of the first of that."""
        results: list[Value] = []

        def with_stores(product: Value) -> None:
            results.extend(each.then("STORE") for each in formula(product))
            if sums_columns:
                results[0].then("STORE_COLUMN_SUMS")

        return _Epilogue(_epilogues.register(with_stores), len(results), sums_columns)


@functools.cache
def _activated(name: str, has_bias: bool) -> _Epilogue:
    def formula(product: Value) -> list[Value]:
        x = product + product.load("ROW") if has_bias else product
        return [x, _activate(name, x)[0]]

    return _Epilogue.of(formula)


@functools.cache
def _gated(name: str, saves: bool) -> _Epilogue:
    return _Epilogue.of(lambda up: [up] * saves + [_activate(name, up.load("TILE"))[0] * up])


@functools.cache
def _activation_gradient(name: str, sums: bool) -> _Epilogue:
    return _Epilogue.of(lambda grad: [grad * _activate(name, grad.load("TILE"))[1]], sums)


@functools.cache
def _gate_gradients(name: str) -> _Epilogue:
    def formula(grad: Value) -> list[Value]:
        result, derivative = _activate(name, grad.load("TILE"))
        return [grad * grad.load("TILE") * derivative, grad * result]

    return _Epilogue.of(formula)


@functools.cache
def _added() -> _Epilogue:
    return _Epilogue.of(lambda product: [product + product.load("TILE")])


def _run(a: Tensor, b: Tensor, inputs: list[Tensor], epilogue: _Epilogue) -> list[Tensor] | None:
    """The inputs must have the shapes that the epilogue loads. None leaves it to PyTorch."""
    if not (_calls.FITS and _fp8_and_grouped.is_on_hopper(a)):
        return None
    key = *map(_calls.key_of, (a, b, *inputs)), epilogue.number, _calls.matmul_settings(a.dtype)
    try:
        route = _plan_cache.cache.routes[key]
    except KeyError:
        route = _plan_cache.cache.add_route(key, a, lambda: _call_of(a, b, inputs, epilogue))
    if not (route and (choice := route.choose())):
        return None
    outputs = [a.new_empty(route.shape) for _ in range(epilogue.stores)]
    sums = [a.new_empty(route.shape[1])] if epilogue.sums_columns else []
    # In the order of Plan.Buffer, after the workspace.
    rest = (0, 0, 0, *_addresses(inputs, 3), *_addresses(outputs[1:], 2), *_addresses(sums, 1))
    has_run = route.run(choice, (a.data_ptr(), b.data_ptr(), 0), outputs[0], rest)
    return outputs + sums if has_run else None


def _addresses(tensors: list[Tensor], count: int) -> list[int]:
    return [each.data_ptr() for each in tensors] + [0] * (count - len(tensors))


def _call_of(a: Tensor, b: Tensor, inputs: list[Tensor], epilogue: _Epilogue) -> Call | None:
    def is_dense(tensor: Tensor) -> bool:
        is_like_a = tensor.dtype == a.dtype and tensor.device == a.device
        return is_like_a and tensor.is_contiguous() and tensor.data_ptr() % 16 == 0

    if a.element_size() != 2 or b.shape[1] % 8 != 0 or not all(map(is_dense, inputs)):
        return None
    request = _calls.describe(MATMUL, a, b=b, activation=epilogue.number)
    return request and Call(request, (a.shape[0], b.shape[1]))
