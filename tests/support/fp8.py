"""Random FP8 and grouped operands, and their products in float64."""

import itertools

import torch
import torch.nn.functional as F

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def blocks(size):
    return -(-size // 128)


def operands(m, n, k, dtypes=(E4M3, E4M3), groups=(), device="cpu"):
    """A is row-major, and B column-major."""
    a, b = torch.randn(m, k, device=device), torch.randn(*groups, n, k, device=device)
    return a.to(dtypes[0]), b.to(dtypes[1]).mT


def scales(a, b, scaling):
    """Column-major, as `torch._scaled_mm` takes them, with B's groups in front."""
    m, (*groups, k, n) = len(a), b.shape
    shapes = {
        "tensor": ((1, 1), (1, 1)),
        "row": ((1, m), (*groups, n, 1)),
        "block": ((blocks(k), m), (*groups, blocks(n), blocks(k))),
    }
    return [torch.rand(shape, device=a.device).add(0.25).mT for shape in shapes[scaling]]


def with_recipes(a, b, scale_a, scale_b, scaling):
    types = F.ScalingType
    of_a, of_b = {
        "tensor": (types.TensorWise, types.TensorWise),
        "row": (types.RowWise, types.RowWise),
        "block": (types.BlockWise1x128, types.BlockWise128x128),
    }[scaling]
    return F.scaled_mm(a, b, scale_a, of_a, scale_b, of_b, output_dtype=torch.bfloat16)


def dequantized(operand, scale, block_rows, block_columns):
    rows = torch.arange(operand.shape[-2], device=operand.device) // block_rows
    columns = torch.arange(operand.shape[-1], device=operand.device) // block_columns
    return operand.double() * scale[..., rows, :][..., columns].double()


def in_float64(a, b, scale_a, scale_b, scaling):
    whole = 1 << 30
    of_a, of_b = {
        "tensor": ((whole, whole), (whole, whole)),
        "row": ((1, whole), (whole, 1)),
        "block": ((1, 128), (128, 128)),
    }[scaling]
    return dequantized(a, scale_a, *of_a), dequantized(b, scale_b, *of_b)


def random_ends(rng, groups, size, device="cpu"):
    """Very unequal, and some groups are empty."""
    weights = [rng.choice([0, 0.02, 1, 1, 6]) * rng.random() for _ in range(groups - 1)] + [1]
    rng.shuffle(weights)
    sums = list(itertools.accumulate(weights))
    return torch.tensor(
        [round(s / sums[-1] * size) for s in sums], dtype=torch.int32, device=device
    )


def grouped_product(a, b, ends):
    parts = [slice(*pair) for pair in itertools.pairwise([0, *ends.tolist()])]
    a, b = a.double(), b.double()
    if b.dim() == 3:
        return torch.cat([a[part] @ matrix for part, matrix in zip(parts, b, strict=True)])
    return torch.stack([a[:, part] @ b[part] for part in parts])


def scaled_grouped_case(
    rng, m, n, k, groups, scaling, divides_k, dtypes=(E4M3, E4M3), device="cpu"
):
    """Returns the arguments of scaled_grouped_mm, and its result."""
    a, b = operands(m, n, k, dtypes, () if divides_k else (groups,), device)
    ends = random_ends(rng, groups, k if divides_k else m, device)
    if divides_k and scaling == "row":
        rows, columns = (torch.rand(groups, size, device=device) + 0.25 for size in (m, n))
        expected = grouped_product(a, b, ends) * rows[:, :, None] * columns[:, None]
        return (a, b, rows.flatten(), columns.flatten(), ends), expected
    scale_a, scale_b = scales(a, b, scaling)
    expected = grouped_product(*in_float64(a, b, scale_a, scale_b, scaling), ends)
    if scaling == "row":
        scale_a, scale_b = scale_a[:, 0], scale_b[:, 0]
    return (a, b, scale_a, scale_b, ends), expected
