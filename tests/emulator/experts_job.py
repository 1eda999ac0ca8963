"""Runs PyTorch's own FP8 and grouped operators under --gemms, with the CPU's tensors."""

import ctypes
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import kerncache
import torch
from kerncache._gemms.supplier import Supplier
from kerncache.v1 import tuner_pb2 as pb
from support import fp8
from support.gemms import assert_close, settle

launch_time = ctypes.c_float.in_dll(ctypes.CDLL("libcuda.so.1"), "emulated_launch_time")
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_name = lambda index: ""
kerncache.enable()
supplier = Supplier()
connection = supplier._transport.connection
stream = connection.stream


def stream_with_one_config(method, batch, response):
    """A whole search would take minutes."""
    for request in batch.requests:
        matmul, is_fp8 = request.problem.matmul, request.problem.dtype == pb.Problem.E4M3
        family = "GROUPED" if matmul.m_groups or matmul.k_groups else "FP8" if is_fp8 else "WGMMA"
        request.configs.add(family=family, block_m=64, block_n=32, block_k=128)
    return stream(method, batch, response)


connection.stream = lambda method, *rest: (
    stream_with_one_config if method == "Tuner/BatchTune" else stream
)(method, *rest)


def served_after_trial(step):
    step()
    settle(supplier)
    for _ in range(5):
        step()
    settle(supplier)
    before = supplier.ledger.served
    step()
    settle(supplier)
    return supplier.ledger.served - before


def train_experts():
    given = [t.requires_grad_() for t in fp8.operands(90, 40, 48, [torch.bfloat16] * 2, (3,))]
    exact = [each.detach().double().requires_grad_() for each in given]
    ends, grad = fp8.random_ends(rng, 3, 90), torch.randn(90, 40, dtype=torch.bfloat16)
    result, expected = torch._grouped_mm(*given, ends), fp8.grouped_product(*exact, ends)
    result.backward(grad)
    expected.backward(grad.double())
    for ours, theirs in zip(given, exact, strict=True):
        assert_close(ours.grad, theirs.grad)
    assert_close(result, expected)


def scaled(m, scaling, **options):
    a, b = fp8.operands(m, 48, 64)
    scales, bias = fp8.scales(a, b, scaling), torch.randn(48, dtype=torch.bfloat16)
    result = torch._scaled_mm(a, b, *scales, bias, out_dtype=torch.bfloat16, **options)
    assert_close(result, torch.mm(*fp8.in_float64(a, b, *scales, scaling)) + bias, 6e-3)


rng = random.Random(0)
torch.manual_seed(0)
assert served_after_trial(train_experts) == 3
assert served_after_trial(lambda: scaled(20, "row")) == 1
out = torch.empty(20, 48, dtype=torch.bfloat16)
assert served_after_trial(lambda: scaled(20, "tensor", out=out)) == 1
launch_time.value = 11
assert served_after_trial(lambda: scaled(21, "row")) == 0
