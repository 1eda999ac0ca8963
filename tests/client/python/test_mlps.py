"""kerncache.torch's MLPs where no kernel serves them, and the formulas of their epilogues."""

import functools

import kerncache.torch as kt
import pytest
import torch
import torch.nn.functional as F
from kerncache.gemm import _epilogues
from kerncache.torch import _fused
from support import epilogues

ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}


def random(*shapes, dtype=torch.bfloat16):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_steps_compute_the_activations_and_their_gradients(name):
    def evaluate(epilogue, product, *inputs):
        return epilogues.evaluate(_epilogues.steps_of(epilogue.number), product, inputs)

    gate, up, grad, bias = random((50, 8), (50, 8), (50, 8), (8,), dtype=torch.float64)
    activate, close = ACTIVATIONS[name], functools.partial(torch.testing.assert_close, atol=1e-6)
    close(evaluate(_fused._gated(name, True), up, gate), [up, activate(gate) * up], rtol=1e-6)
    expected = torch.autograd.grad(activate(gate) * up, (gate, up), grad)
    close(evaluate(_fused._gate_gradients(name), grad, gate, up), expected, rtol=1e-6)

    expected = [up + bias, activate(up + bias)]
    close(evaluate(_fused._activated(name, True), up, bias), expected, rtol=1e-6)
    expected = torch.autograd.grad(expected[1], (up, bias), grad)
    close(evaluate(_fused._activation_gradient(name, True), grad, up + bias), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("frozen", [(), (0,), (1, 2), (1, 2, 3)])
def test_without_a_plan_the_results_are_pytorchs(name, frozen):
    def plain(x, up, down, up_bias, down_bias):
        return F.linear(ACTIVATIONS[name](F.linear(x, up, up_bias)), down, down_bias)

    def gated(x, gate, up, down):
        return F.linear(ACTIVATIONS[name](F.linear(x, gate)) * F.linear(x, up), down)

    x, up, down = (2, 5, 16), (24, 16), (8, 24)
    cases = (kt.mlp, plain, [x, up, down, (24,), (8,)]), (kt.gated_mlp, gated, [x, up, up, down])
    for ours, theirs, shapes in cases:
        tensors = [each.requires_grad_(i not in frozen) for i, each in enumerate(random(*shapes))]
        leaves = [each for each in tensors if each.requires_grad]
        results = ours(*tensors, activation=name), theirs(*tensors)
        sides = ((each, *torch.autograd.grad(each.sum(), leaves)) for each in results)
        for our, their in zip(*sides, strict=True):
            assert our.shape == their.shape
            assert (our - their).float().norm() <= 5e-3 * their.float().norm()
        with torch.no_grad():
            assert torch.equal(ours(*tensors, activation=name), results[1])


def test_a_compiler_sees_pytorchs_own_operators():
    def backend(graph, _):
        assert "kerncache" not in graph.code
        return graph

    tensors = random((4, 16), (24, 16), (24, 16), (8, 24))
    compiled = torch.compile(kt.gated_mlp, backend=backend, fullgraph=True)
    assert torch.equal(compiled(*tensors), kt.gated_mlp(*tensors))


def test_bad_operands_get_a_clear_error():
    with pytest.raises(ValueError, match="not 'swish'"):
        kt.mlp(*random((4, 16), (24, 16), (8, 24)), activation="swish")
    with pytest.raises(RuntimeError, match="must match"):
        kt.gated_mlp(*random((4, 16), (32, 16), (24, 16), (8, 24)))
