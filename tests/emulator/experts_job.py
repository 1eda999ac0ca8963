"""Runs PyTorch's own FP8 and grouped operators under --gemms, with the CPU's tensors."""

import ctypes
import functools
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import kerncache
import torch
import torch.nn.functional as F
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from support import fp8
from support.gemms import assert_close, pretend_hopper, settle

BF16 = torch.bfloat16

launch_time = ctypes.c_float.in_dll(ctypes.CDLL("libcuda.so.1"), "emulated_launch_time")
pretend_hopper("")
kerncache.enable()
fetcher = PlanFetcher()
message_of = fetcher._message


def message_with_one_config(request):
    """A whole search would take minutes."""
    message, s = message_of(request), request.signature
    family = "GROUPED" if s.groups else "FP8" if s.fp8_b_dtype else "WGMMA"
    message.configs.add(family=family, block_m=64, block_n=32, block_k=128)
    return message


fetcher._message = message_with_one_config


def after_trial(step):
    """Returns the step's result, and how many of its GEMMs were ours."""
    for _ in range(3):
        before, result = fetcher.coverage.served, step()
        settle(fetcher)
    return result, fetcher.coverage.served - before


def check(step, expected, gemms=1):
    result, served = after_trial(step)
    assert served == gemms
    assert_close(result, expected, 6e-3)


def train(multiply, dtype):
    given = [each.to(dtype).detach().requires_grad_() for each in experts]
    result = multiply(*given, ends)
    grads = torch.autograd.grad(result, given, grad.to(dtype))
    return torch.cat([each.flatten() for each in (result, *grads)])


def scaled(m, scaling, bias=None, **options):
    a, b = fp8.operands(m, 128, 512)
    scales = fp8.scales(a, b, scaling)
    step = functools.partial(torch._scaled_mm, a, b, *scales, bias, out_dtype=BF16, **options)
    return step, torch.mm(*fp8.in_float64(a, b, *scales, scaling)) + (0 if bias is None else bias)


rng = random.Random(0)
torch.manual_seed(0)
experts, ends = fp8.operands(90, 40, 48, (BF16, BF16), (3,)), fp8.random_ends(rng, 3, 90)
grad = torch.randn(90, 40, dtype=BF16)
check(lambda: train(torch._grouped_mm, BF16), train(fp8.grouped_product, torch.double), 3)
torch.set_grad_enabled(False)
check(*scaled(20, "tensor", out=torch.empty(20, 128, dtype=BF16)))
check(*scaled(20, "row", torch.randn(128, dtype=BF16)))
check(*scaled(20, "block"))
for divides_k in (False, True):
    given, expected = fp8.scaled_grouped_case(rng, 30, 48, 160, 3, "row", divides_k)
    check(functools.partial(torch._scaled_grouped_mm, *given), expected)
    a, b, scale_a, scale_b, ends = given
    named = a, b, scale_a, F.ScalingType.RowWise, scale_b, F.ScalingType.RowWise
    check(functools.partial(F.scaled_grouped_mm, *named, offs=ends), expected)

a, b = fp8.operands(20, 128, 512)
scales = fp8.scales(a, b, "block")
expected = torch.mm(*fp8.in_float64(a, b, *scales, "block"))
check(lambda: fp8.with_recipes(a, b, *scales, "block"), expected)
assert after_trial(lambda: fp8.with_recipes(a, b, *scales, "row"))[1] == 0

launch_time.value = 11
assert after_trial(scaled(24, "block")[0])[1] == 0
