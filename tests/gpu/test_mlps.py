"""kerncache.torch's MLPs on sm_90, against float64 and PyTorch's own error."""

import functools
import os

import kerncache.torch as kt
import pytest
import torch
import torch.nn.functional as F
from kerncache.gemm import Config, _fp8_and_grouped
from support.gemms import hopper_daemon, pretend_hopper, recorded_launches

pytestmark = pytest.mark.gpu
EMULATED = "EMULATED_GPU" in os.environ
DEVICE = "cpu" if EMULATED else "cuda"
WIDTH, INNER, TOKENS = (24, 40, 35) if EMULATED else (512, 1416, 1100)
ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


@pytest.fixture(scope="module")
def daemon():
    with hopper_daemon() as started:
        yield started


@pytest.fixture
def launches(daemon, monkeypatch):
    """The plans with an epilogue that ran, and on a GPU the others too."""
    if EMULATED:
        monkeypatch.setattr(_fp8_and_grouped, "is_on_hopper", lambda tensor: True)
        pretend_hopper("", monkeypatch.setattr)
    torch.manual_seed(0)
    for launched in recorded_launches(daemon, monkeypatch):
        if EMULATED:
            small = Config(family="FUSED", block_m=64, block_n=32, block_k=64)
            kt.configure(configs=[small], allow_cublas=False)
        yield launched


def plain(x, up, down, up_bias, down_bias, activation):
    return F.linear(ACTIVATIONS[activation](F.linear(x, up, up_bias)), down, down_bias)


def gated(x, gate, up, down, activation):
    return F.linear(ACTIVATIONS[activation](F.linear(x, gate)) * F.linear(x, up), down)


def operands(form, tokens=TOKENS):
    """The input, the parameters, and the gradient of the result."""
    up, down, rows = (INNER, WIDTH), (WIDTH, INNER), (2, tokens, WIDTH)
    shapes = [up, up, down] if form is gated else [up, down, (INNER,), (WIDTH,)]
    parameters = [torch.randn(shape) * shape[-1] ** -0.5 for shape in shapes]
    tensors = torch.randn(rows), *parameters, torch.randn(rows)
    return [each.to(DEVICE, torch.bfloat16) for each in tensors]


def with_gradients(function, tensors, activation):
    *leaves, grad = (each.detach().requires_grad_() for each in tensors)
    result = function(*leaves, activation=activation)
    return result, *torch.autograd.grad(result, leaves, grad)


def assert_as_exact_as_pytorch(ours, form, tensors, activation):
    exact = with_gradients(form, [each.double() for each in tensors], activation)
    sides = (with_gradients(function, tensors, activation) for function in (ours, form))
    for our, their, right in zip(*sides, exact, strict=True):
        assert (our - right).norm() <= 1.25 * (their - right).norm()


@pytest.mark.parametrize(
    ("ours", "form", "activation", "epilogues"),
    [
        pytest.param(kt.gated_mlp, gated, "silu", 3, marks=pytest.mark.emulated),
        pytest.param(kt.mlp, plain, "gelu", 2, marks=pytest.mark.emulated),
        (kt.gated_mlp, gated, "gelu_tanh", 3),
        (kt.mlp, plain, "relu", 2),
    ],
)
def test_training_is_as_exact_as_pytorchs(launches, ours, form, activation, epilogues):
    assert_as_exact_as_pytorch(ours, form, operands(form), activation)
    other_gemms = 0 if EMULATED else 2 * epilogues
    assert len(launches) == epilogues + other_gemms


@pytest.mark.emulated
def test_many_lengths_share_a_range(launches):
    for tokens in range(33, 45):
        assert_as_exact_as_pytorch(kt.mlp, plain, operands(plain, tokens), "gelu")
    assert len(launches) >= 2 * 12
    assert len(set(launches[-len(launches) // 6 :])) <= len(launches) // 12


@pytest.mark.emulated
def test_inference_stores_only_the_activation(launches):
    *tensors, _ = operands(gated)
    expected = gated(*(each.double() for each in tensors), "silu")
    assert (kt.gated_mlp(*tensors) - expected).norm() < 6e-3 * expected.norm()
    assert len(launches) == (1 if EMULATED else 3)
