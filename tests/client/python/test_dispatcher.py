"""The dispatcher of --gemms takes its place among torch's CUDA kernels. That needs no GPU."""

import subprocess
import sys

import pytest

# Its tensors are on the CPU, so each call ends in an error, but only after it has been counted.
JOB = """
import contextlib, kerncache, torch
from kerncache.gemm._dispatch.dispatcher import Dispatcher

def kernels(name):
    lines = torch._C._dispatch_dump(f"aten::{name}").splitlines()
    return [line for line in lines if line.startswith("CUDA:")]

def calls_counted():
    torch.use_deterministic_algorithms(True)
    for op, x in ((torch.ops.aten.mm, torch.ones(2, 2)), (torch.ops.aten.bmm, torch.ones(2, 2, 2))):
        with contextlib.suppress(RuntimeError):
            op.default.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), x, x)
    return dispatcher.take_refusals().total()

before = kernels("bmm")
dispatcher = Dispatcher()
dispatcher.attach([])
assert calls_counted() == 2
# A kernel that torch has in Python for special cases still comes first.
assert (kernels("bmm") == before) == ("RegisterCUDA" not in before[0])
dispatcher.detach()
assert (calls_counted(), kernels("bmm")) == (0, before)

library = torch.library.Library("aten", "IMPL")
library.impl("bmm", torch.matmul, "CUDA", allow_override=True)
try:
    dispatcher.attach([])
except kerncache.Error as error:
    print(error)
"""


@pytest.mark.every_release
def test_it_gets_the_calls_that_torch_would_compute_but_never_those_of_the_jobs_kernel():
    ended = subprocess.run([sys.executable, "-c", JOB], capture_output=True, text=True)
    assert ended.stdout == "the job has its own kernel for bmm\n", ended.stderr
