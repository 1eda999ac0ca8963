"""The job that test_gemms.py runs. Takes the recording driver, and one of its functions."""

import ctypes
import importlib
import struct
import sys
import time

import kerncache
import torch
import torch.nn.functional as F

driver = ctypes.CDLL(sys.argv[1])
torch.cuda.device_count = lambda: 1
torch.cuda.get_device_name = lambda index: "Scripted H100"
torch.cuda._lazy_call = lambda call: call()
# With kerncache.pth, it has already asked to start with CUDA, which never starts here.
sys.modules.pop("kerncache._tools.torch.gemms", None)
kerncache.enable()
importlib.import_module("kerncache._tools.torch.gemms")


def recorded(name):
    return ctypes.c_int.in_dll(driver, name)


def launches(step):
    before = recorded("launches").value
    step()
    return recorded("launches").value - before


def await_launches(step, count):
    deadline = time.monotonic() + 60
    while launches(step) < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def tensor_maps():
    """By address, the rows of each matrix that the last launch was given."""
    argument = bytes((ctypes.c_char * 576).in_dll(driver, "argument"))
    return dict(struct.unpack_from("QQ", argument, offset) for offset in (0, 128, 256))


def randn(*sizes):
    return torch.randn(*sizes, dtype=torch.bfloat16)


x, weight, bias = randn(2048, 64), randn(512, 64).requires_grad_(), randn(512)
tokens, other = randn(1024, 128), randn(256, 128)


def train():
    F.linear(x, weight, bias).backward(randn(2048, 512))


def first():
    assert torch.allclose(F.linear(x, weight).float(), x.float() @ weight.T.float(), 0.02, 0.02)
    assert launches(train) == 0
    for length in range(1, 1001, 5):
        F.linear(tokens[:length], other)
    await_launches(train, 2)

    for length in (3, 18, 100, 258, 1024):  # None of them has come up before.
        await_launches(lambda: F.linear(tokens[:length], other), 1)  # noqa: B023
        assert tensor_maps()[tokens.data_ptr()] == length
        assert tensor_maps()[other.data_ptr()] == 256

    assert launches(lambda: torch.addmm(bias, x, weight.T, alpha=2)) == 0
    torch.use_deterministic_algorithms(True)
    assert launches(lambda: F.linear(tokens, other)) == 0
    torch.use_deterministic_algorithms(False)

    recorded("launch_result").value = 701
    expected = tokens.double() @ other.T.double()
    assert torch.allclose(F.linear(tokens, other).double(), expected, 0.02, 0.02)
    assert launches(lambda: F.linear(tokens, other)) == 0


def again():
    assert launches(lambda: F.linear(x, weight, bias)) == 1
    assert launches(lambda: F.linear(tokens[:77], other)) == 1


def short():
    """The kernel loses a microsecond, and its launch saves more."""
    await_launches(lambda: F.linear(x[:8], weight[:8]), 1)
    recorded("capturing").value = 1
    assert launches(lambda: F.linear(x[:8], weight[:8])) == 0


{"first": first, "again": again, "short": short}[sys.argv[2]]()
