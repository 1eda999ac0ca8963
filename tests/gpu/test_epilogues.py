"""GEMMs with epilogues on sm_90, against float64."""

import os
import random

import pytest
import torch
import torch.nn.functional as F
from kerncache import gemm
from kerncache.gemm import Config, Matmul, Problem
from support import epilogues
from support.epilogues import USUAL, parse
from support.gemms import assert_close, hopper_daemon

pytestmark = pytest.mark.gpu
EMULATED = "EMULATED_GPU" in os.environ
DEVICE = "cpu" if EMULATED else "cuda"
CASES = int(os.environ.get("GEMM_CASES", 3 if EMULATED else 16))
LARGEST = 300 if EMULATED else 3000
DTYPES = {"BF16": torch.bfloat16, "FP16": torch.float16}
PLAIN = Config(family="FUSED", block_m=64, block_n=32, block_k=64)


@pytest.fixture(scope="module")
def client():
    with hopper_daemon() as daemon:
        yield daemon.client()


def operands(steps, m, n, k, dtype):
    """Returns A, B transposed, and the epilogue's inputs."""
    shapes = {"load_tile": (m, n), "load_row": (n,), "load_column": (m,)}
    loads = filter(shapes.__contains__, map(epilogues.name_of, steps))
    types = {"load_column": torch.float32}
    inputs = [torch.randn(shapes[x], device=DEVICE, dtype=types.get(x, dtype)) for x in loads]
    a, b = (torch.randn(rows, k, device=DEVICE).mul(k**-0.25).to(dtype) for rows in (m, n))
    return a, b, inputs


def run(client, text, m, n, k, dtype="BF16", configs=(), transposed=""):
    """Checks the outputs, and returns the operands in float64, and then the outputs."""
    steps = parse(text)
    strides = {
        "a": {"row_stride": 1, "column_stride": m},
        "b": {"row_stride": n, "column_stride": 1},
    }
    matmul = Matmul(m=m, n=n, k=k, epilogue=steps, **{name: strides[name] for name in transposed})
    problem = Problem(dtype=dtype, matmul=matmul)
    result = gemm.tune(client, problem, configs=configs)
    assert result.measured <= sum(not timing.skip_reason for timing in result.timings)
    launcher = gemm.Launcher(result.plan)

    a, b, inputs = operands(steps, m, n, k, DTYPES[dtype])
    expected = epilogues.evaluate(steps, a.double() @ b.double().T, inputs)
    scratch = a.new_empty(launcher.workspace_size + 256, dtype=torch.uint8)
    tensors = {"a": a, "b": b, "workspace": scratch[-scratch.data_ptr() % 256 :]}
    tensors |= {name: tensors[name].T.contiguous() for name in transposed}
    tensors |= {f"input_{number}": each for number, each in enumerate(inputs, 1)}
    stores = iter(["output", "output_2", "output_3"])
    names = [next(stores) if each.dim() == 2 else "column_sums" for each in expected]

    def launch():
        outputs = [a.new_full(each.shape, torch.nan) for each in expected]
        buffers = tensors | dict(zip(names, outputs, strict=True))
        launcher.launch(**{name: (each.data_ptr(), each.nbytes) for name, each in buffers.items()})
        return outputs

    outputs = launch()
    for output, again, right in zip(outputs, launch(), expected, strict=True):
        assert_close(output, right, 6e-3, case=(text, m, n, k, result.timings[0].config))
        assert torch.equal(output, again)
    return [each.double() for each in (a, b, *inputs)], outputs


def random_config(rng):
    block_m = rng.choice([64, 128, 128, 192, 256])
    teams = [{}, {"cluster_m": 2}, {"cluster_n": 2}, {"num_stages": 2}]
    teams += [{"ping_pong": True}] * 3 * (block_m <= 128)
    block_n = rng.choice([32, 48, 64] + [80, 160] * (block_m <= 128))
    return Config(family="FUSED", block_m=block_m, block_n=block_n, block_k=64, **rng.choice(teams))


# Between them, these have every kind of step.
EVERY_STEP = [
    "load_row; load_column; load_tile; subtract 0 1; maximum 4 2; if_positive 3 5 0; tanh 6;"
    " round 7; store 8; store 6; store 3; store_column_sums 6",
    "constant 2; sigmoid 0; add 1 2; divide 0 3; erf 4; exp 5; multiply 6 0; store 7",
    "load_tile; load_tile; load_tile; multiply 0 1; add 4 2; subtract 5 3; store 6;"
    " store_column_sums 0",
]


@pytest.mark.emulated
@pytest.mark.parametrize("seed", range(CASES))
def test_each_kind_of_step_at_ragged_sizes(client, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    m, n, k = rng.randint(1, LARGEST), 8 * rng.randint(1, LARGEST // 8), rng.randint(1, 200)
    configs = [random_config(rng)] if EMULATED else [PLAIN, random_config(rng)]
    dtype, transposed = rng.choice(list(DTYPES)), rng.choice(["", "b", "ab"])
    run(client, EVERY_STEP[seed % 3], m, n, k, dtype, configs, transposed)


@pytest.mark.emulated
def test_the_usual_epilogues_are_pytorchs_activations_and_their_gradients(client):
    sizes, configs = ((70, 40, 64), [PLAIN]) if EMULATED else ((3000, 2056, 512), ())
    (a, b, gate), (_, activated) = run(client, USUAL["swiglu"], *sizes, configs=configs)
    assert_close(activated, F.silu(gate) * (a @ b.T))

    (a, b, *saved), gradients = run(client, USUAL["swiglu_backward"], *sizes, configs=configs)
    gate, up = (each.requires_grad_() for each in saved)
    expected = torch.autograd.grad(F.silu(gate) * up, (gate, up), a @ b.T)
    for gradient, right in zip(gradients, expected, strict=True):
        assert_close(gradient, right)

    (a, b, bias), (_, activated) = run(client, USUAL["gelu"], *sizes, configs=configs)
    assert_close(activated, F.gelu(a @ b.T + bias))

    (a, b, x), (gradient, of_bias) = run(client, USUAL["gelu_backward"], *sizes, configs=configs)
    (expected,) = torch.autograd.grad(F.gelu(x.requires_grad_()), x, a @ b.T)
    assert_close(gradient, expected)
    assert_close(of_bias, expected.sum(0))


@pytest.mark.emulated
def test_an_output_may_not_overlap_an_input(client):
    matmul = Matmul(m=64, n=64, k=64, epilogue=parse(USUAL["swiglu"]))
    plan = gemm.tune(client, Problem(dtype="BF16", matmul=matmul), configs=[PLAIN]).plan
    spans = {name: (8192 * i, 8192) for i, name in enumerate(["a", "b", "output", "input_1"], 1)}
    with pytest.raises(ValueError, match="OUTPUT_2 overlaps INPUT_1"):
        gemm.Launcher(plan).launch(**spans, output_2=spans["input_1"])
