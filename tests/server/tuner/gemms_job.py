"""The job that test_gemms.py runs. Takes the recording driver, and one of its functions."""

import gc
import importlib
import struct
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import kerncache
import torch
import torch.nn.functional as F
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from support.gemms import pretend_hopper, settle
from support.recording_driver import RecordingDriver
from torch.utils.checkpoint import checkpoint

driver = RecordingDriver(sys.argv[1])
pretend_hopper("Scripted H100")
torch.cuda._lazy_call = lambda call: call()
# With kerncache.pth, it has already asked to start with CUDA, which never starts here.
sys.modules.pop("kerncache._tools.torch.gemms", None)
kerncache.enable()
importlib.import_module("kerncache._tools.torch.gemms")


def launches(step):
    before = driver.launches
    step()
    return driver.launches - before


def await_launches(step, count):
    deadline = time.monotonic() + 60
    while launches(step) < count:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def tensor_maps():
    """By address, the rows of each matrix that the last launch was given."""
    (launch,) = driver.latest(1)
    return dict(struct.unpack_from("QQ", launch.argument, offset) for offset in (192, 320, 448))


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
    torch.set_grad_enabled(False)

    for length in (3, 18, 100, 258, 1024):  # None of them has come up before.
        await_launches(lambda: F.linear(tokens[:length], other), 1)  # noqa: B023
        assert tensor_maps()[tokens.data_ptr()] == length
        assert tensor_maps()[other.data_ptr()] == 256

    assert launches(lambda: torch.addmm(bias, x, weight.T, alpha=2)) == 0
    torch.use_deterministic_algorithms(True)
    assert launches(lambda: F.linear(tokens, other)) == 0
    torch.use_deterministic_algorithms(False)

    torch._C._set_sm_carveout_experimental(8)
    assert launches(lambda: F.linear(tokens, other)) == 0
    torch._C._set_sm_carveout_experimental(None)
    driver.is_green = True
    assert launches(lambda: F.linear(tokens, other)) == 0
    driver.is_green = False

    driver.launch_result = 701
    expected = tokens.double() @ other.T.double()
    assert torch.allclose(F.linear(tokens, other).double(), expected, 0.02, 0.02)
    assert launches(lambda: F.linear(tokens, other)) == 0


def again():
    assert launches(lambda: F.linear(x, weight, bias)) == 1
    assert launches(lambda: F.linear(tokens[:77], other)) == 1


def frozen():
    again()
    F.linear(tokens, other[:40])


def steady():
    (fetcher,) = (each for each in gc.get_objects() if type(each) is PlanFetcher)
    counts = []

    def forward(rows, is_reentrant=False):
        def layer(given):
            counts.append(launches(lambda: F.linear(tokens, other[:rows])))
            return given.sin()

        return checkpoint(layer, torch.ones((), requires_grad=True), use_reentrant=is_reentrant)

    # A plan that arrives between a forward pass and its recomputation waits for the next step.
    train()
    for rows, is_reentrant in (8, False), (16, True):
        loss = forward(rows, is_reentrant)
        settle(fetcher)
        loss.backward()
        forward(rows, is_reentrant).backward()
    assert counts == [0, 0, 1, 1] * 2

    # In a pipeline, it also waits for the recomputation of all earlier steps.
    counts.clear()
    losses = [forward(24), forward(24)]
    losses.pop(0).backward()
    settle(fetcher)
    losses.append(forward(24))
    for loss in losses:
        loss.backward()
    forward(24).backward()
    assert counts == [0] * 6 + [1, 1]

    # Of convolutions, only the backward passes are seen.
    images, filters = randn(2, 8, 8, 8), randn(8, 8, 3, 3).requires_grad_()
    for expected in False, True:
        assert bool(launches(F.conv2d(images, filters).exp().sum().backward)) == expected
        settle(fetcher)

    # Loading it would wait for any kernel that is running.
    torch.set_grad_enabled(False)
    driver.is_busy, modules = True, driver.modules
    F.linear(tokens.half(), other.half())
    settle(fetcher)
    assert (launches(lambda: F.linear(tokens.half(), other.half())), driver.modules) == (0, modules)
    driver.is_busy = False
    await_launches(lambda: F.linear(tokens.half(), other.half()), 1)
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    assert launches(lambda: F.linear(tokens.half(), other.half())) == 0


def short():
    """The kernel loses a microsecond, and its launch saves more."""
    torch.set_grad_enabled(False)
    await_launches(lambda: F.linear(x[:8], weight[:8]), 1)
    driver.capturing = 1
    assert launches(lambda: F.linear(x[:8], weight[:8])) == 0


globals()[sys.argv[2]]()
