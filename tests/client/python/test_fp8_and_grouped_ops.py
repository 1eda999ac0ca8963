"""Without sm_90, PyTorch computes kerncache.torch's FP8 and grouped products."""

import random

import kerncache.torch as kt
import pytest
import torch
from support import fp8
from support.gemms import assert_close

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_scaled_products(scaling):
    a, b = fp8.operands(37, 150, 300, (fp8.E5M2, fp8.E4M3))
    scales, bias = fp8.scales(a, b, scaling), torch.randn(150, dtype=BF16)
    expected = torch.mm(*fp8.in_float64(a, b, *scales, scaling)) + bias
    for function in kt.scaled_mm, compiled(kt.scaled_mm):
        assert_close(function(a, b, *scales, bias, out_dtype=BF16), expected)


def test_an_fp8_result_is_pytorchs():
    a, b = fp8.operands(16, 16, 32)
    given = a, b, *fp8.scales(a, b, "tensor")
    assert torch.equal(kt.scaled_mm(*given).float(), torch._scaled_mm(*given).float())


@pytest.mark.parametrize("divides_k", [False, True])
@pytest.mark.parametrize("scaling", ["row", "block"])
def test_scaled_groups(scaling, divides_k):
    given, expected = fp8.scaled_grouped_case(random.Random(1), 70, 150, 300, 5, scaling, divides_k)
    assert_close(compiled(kt.scaled_grouped_mm)(*given), expected, 6e-3)
    assert_close(kt.scaled_grouped_mm(*given, out_dtype=torch.float), expected, 1e-5)


@pytest.mark.parametrize("shape", [(4, 30, 21), (30, 21)])
@pytest.mark.parametrize("transposed", [False, True])
def test_groups_and_their_gradients(shape, transposed):
    a, b = torch.randn(45, 30, dtype=BF16), torch.randn(shape, dtype=BF16)
    given = a.requires_grad_(), (b.mT.contiguous().mT if transposed else b).requires_grad_()
    exact = [each.detach().double().requires_grad_() for each in given]
    ends = fp8.random_ends(random.Random(2), 4, 45 if len(shape) == 3 else 30)
    expected = fp8.grouped_product(*exact, ends)
    expected_grads = torch.autograd.grad(expected.sum(), exact)
    for function in kt.grouped_mm, compiled(kt.grouped_mm):
        result = function(*given, ends)
        assert_close(result, expected)
        grads = torch.autograd.grad(result.sum(), given)
        for ours, theirs in zip(grads, expected_grads, strict=True):
            assert_close(ours, theirs)


def test_no_tokens_and_bad_offsets():
    a, b = fp8.operands(20, 16, 24, (BF16, BF16), (3,))
    ends = torch.tensor([12, -3, 99], dtype=torch.int32)
    assert_close(kt.grouped_mm(a, b, ends), fp8.grouped_product(a, b, torch.tensor([12, 12, 20])))
    assert kt.grouped_mm(a[:0], b, ends).shape == (0, 16)
    assert torch.equal(kt.grouped_mm(a[:0].T, a[:0], ends), a.new_zeros(3, 24, 24))


def test_a_mistake_is_named():
    a, b = fp8.operands(8, 256, 256)
    rows, columns = fp8.scales(a, b, "row")
    for given, message in [
        ((a, b, rows[:, 0], columns), r"shapes \(8,\) and \(1, 256\), and must have .*\(8, 2\)"),
        ((a, b, rows, columns.half()), "scale_b must be float32, not torch.float16"),
        ((a, b.contiguous(), rows, columns), r"mat2 must be column-major, .* \(256, 1\)"),
        ((a.to(BF16), b, rows, columns), "input must be float8_e4m3fn or float8_e5m2"),
        ((a[:, :16], b, rows, columns), r"cannot multiply the shapes \(8, 16\)"),
        ((a, b, rows, columns, torch.zeros(3)), "bias has 3 elements"),
        ((a, b, rows, columns, torch.zeros(256, device="meta")), "are on cpu and meta"),
    ]:
        with pytest.raises(ValueError, match=message):
            kt.scaled_mm(*given, out_dtype=BF16)

    ends = torch.tensor([3, 8], dtype=torch.int32)
    b = b.expand(2, -1, -1)
    with pytest.raises(ValueError, match=r"must have \(8,\) and \(2, 256\), for each row"):
        kt.scaled_grouped_mm(a, b, rows, columns, ends)
    for offsets, message in (ends.long(), "offs must be int32"), (ends[:1], "one end a group"):
        with pytest.raises(ValueError, match=message):
            kt.grouped_mm(a.to(BF16), b.to(BF16), offsets)
