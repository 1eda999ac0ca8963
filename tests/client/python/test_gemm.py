"""kerncache.gemm and kerncache.torch where there is no GPU, so that PyTorch computes."""

import os
import subprocess
import sys

import kerncache
import kerncache.torch as kt
import pytest
import torch
import torch.nn.functional as F
from kerncache import gemm
from kerncache.gemm._dispatch.plan_fetcher import PlanFetcher
from kerncache.torch import _conv, _matmul
from kerncache.v1 import tuner_pb2 as pb
from support.flags import flag
from support.gemms import pretend_hopper


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("shapes", [[(3, 4), (4, 5)], [(2, 3, 4), (2, 4, 5)], [(3, 0), (0, 5)]])
def test_mm_and_its_gradients(shapes):
    a, b = leaves(*shapes)
    torch.testing.assert_close(kt.mm(a, b), a @ b)
    torch.testing.assert_close(kt.mm(a.detach(), b.detach()), a @ b)
    assert torch.autograd.gradcheck(kt.mm, (a, b))


@pytest.mark.parametrize("rows", [(), (3,), (2, 3), (2, 0)])
def test_linear_and_its_gradients(rows):
    inputs = leaves((*rows, 4), (5, 4), (5,))
    expected = F.gelu(F.linear(*inputs), approximate="tanh")
    with torch.no_grad():
        torch.testing.assert_close(kt.linear(*inputs, activation="gelu_tanh"), expected)
    assert torch.autograd.gradcheck(lambda *x: kt.linear(*x, activation="silu"), inputs)


def test_the_weight_gradient_and_its_gradients():
    x, grad = leaves((2, 3, 7, 6), (2, 4, 3, 4))

    def ours(x, grad):
        return kt.conv2d_weight_grad(x, (4, 3, 3, 2), grad, stride=2, padding=1, dilation=(2, 1))

    expected = torch.nn.grad.conv2d_weight(x, (4, 3, 3, 2), grad, 2, 1, (2, 1))
    torch.testing.assert_close(ours(x, grad), expected)
    assert torch.autograd.gradcheck(ours, (x, grad), fast_mode=True)


def test_the_operators_compile_whole():
    def model(x, weight, image):
        gradient = kt.conv2d_weight_grad(image, (2, 2, 1, 1), image)
        return kt.linear(x, weight, activation="relu").sum() + gradient.sum()

    inputs = leaves((2, 3, 4), (5, 4), (1, 2, 3, 3))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    expected = torch.autograd.grad(model(*inputs), inputs)
    torch.testing.assert_close(torch.autograd.grad(compiled(*inputs), inputs), expected)


def test_autocast_applies():
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert kt.linear(torch.ones(2, 3), torch.ones(4, 3), torch.ones(4)).dtype == torch.bfloat16


def test_bad_operands_get_pytorchs_own_error():
    a, b = torch.ones(2, 3), torch.ones(4, 5)
    assert _matmul.describe(a, b, None, "none") is None
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        kt.mm(a, b)
    with pytest.raises(ValueError, match="not 'tanh'"):
        kt.linear(a, a, activation="tanh")


def test_a_problem_has_the_real_strides():
    memory = torch.ones(4, 16, 24, dtype=torch.float16)
    matmul = (
        _matmul.describe(memory[:, :5, 1:8], memory[:1, :9, :7].mT.expand(4, 7, 9), None, "none")
        .problem()
        .matmul
    )
    assert (matmul.batch, matmul.m, matmul.n, matmul.k) == (4, 5, 9, 7)
    assert matmul.a == pb.Matmul.Operand(
        row_stride=24, column_stride=1, batch_stride=384, misaligned=True
    )
    assert matmul.b == pb.Matmul.Operand(row_stride=1, column_stride=24)


def test_precision_follows_pytorchs_flags():
    x, image = torch.ones(2, 2), torch.ones(1, 1, 1, 1)

    def flags():
        conv = _conv.describe(image, image, (1, 1, 1, 1), (1, 1), (0, 0), (1, 1)).problem()
        half = _matmul.describe(x.half(), x.half(), None, "none").problem()
        return (
            _matmul.describe(x, x, None, "none").problem().allow_tf32,
            conv.allow_tf32,
            half.allow_reduced_precision_reduction,
        )

    assert flags() == (False, True, True)
    with (
        flag(torch.backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", False),
        flag(torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        torch.backends.flags(fp32_precision="tf32"),
    ):
        assert flags() == (True, False, False)


@pytest.mark.every_release
def test_arithmetic_that_our_kernels_lack_is_left_to_pytorch():
    x, image = torch.ones(2, 2).half(), torch.ones(1, 1, 1, 1)
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn

    def eligible():
        conv = _conv.describe(image, image, (1, 1, 1, 1), (1, 1), (0, 0), (1, 1))
        return bool(_matmul.describe(x, x, None, "none")), bool(conv)

    switches = [
        (matmul, "allow_fp16_accumulation", True, (False, True)),
        (cudnn, "deterministic", True, (True, False)),
        (cudnn, "enabled", False, (True, False)),
    ]
    if torch.__version__ >= "2.10":
        no_split = "allow_fp16_reduced_precision_reduction", (False, False)
        switches.append((matmul, *no_split, (False, True)))
    for *switch, expected in switches:
        with flag(*switch):
            assert eligible() == expected, switch
    torch.use_deterministic_algorithms(True)
    refused = eligible()
    torch.use_deterministic_algorithms(False)
    assert (refused, eligible()) == ((False, False), (True, True))


def test_nvidias_variable_overrides_tf32():
    job = """
import torch
from kerncache.torch._matmul import describe
torch.set_float32_matmul_precision("high")
assert not describe(torch.ones(2, 2), torch.ones(2, 2), None, "none").problem().allow_tf32
"""
    environment = os.environ | {"NVIDIA_TF32_OVERRIDE": "0"}
    subprocess.run([sys.executable, "-c", job], env=environment, check=True)


def test_gemms_is_off_at_once_on_a_gpu_without_fast_kernels(monkeypatch):
    pretend_hopper("A100", monkeypatch.setattr)
    torch.cuda.get_device_properties(0).major = 8
    with pytest.raises(kerncache.Error, match="the fast kernels need sm_90, not the A100"):
        PlanFetcher()


@pytest.mark.parametrize(
    "plan",
    [
        pb.Plan(version=3),
        pb.Plan.FromString(b"\x08\x01\xf8\x01\x01"),  # With field 31.
        pb.Plan(version=1, requirements=[{"buffer": 99, "alignment": 1}]),
        pb.Plan(
            version=1,
            requirements=[{"buffer": "A", "alignment": 16}],
            steps=[
                {
                    "cubin": b"x",
                    "argument": bytes(8),
                    "patches": [{"buffer": "A", "argument_offset": 4}],
                }
            ],
        ),
    ],
)
def test_a_plan_that_is_not_understood_is_refused(plan):
    with pytest.raises(kerncache.Error, match="newer than this client"):
        gemm.Launcher(plan)
