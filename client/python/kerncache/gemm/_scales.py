"""Reading the scales of FP8 operands, and applying them without FP8's kernels."""

import torch
from torch import Tensor

from kerncache.gemm import Matmul
from kerncache.gemm._calls import FP8_DTYPES
from kerncache.gemm._fp8_and_grouped import Scales

BLOCK = 128

Shape = tuple[int, ...]
# The shapes that a caller gives for A and B, and then those that Scales has.
Forms = dict["Matmul.Fp8.Scaling", tuple[Shape, Shape, Shape, Shape]]


def blocks(size: int) -> int:
    return -(-size // BLOCK)


def check_operands(a: Tensor, b: Tensor) -> None:
    for name, operand, along_k, layout in ("input", a, -1, "row"), ("mat2", b, -2, "column"):
        if operand.dtype not in FP8_DTYPES:
            raise ValueError(f"{name} must be float8_e4m3fn or float8_e5m2, not {operand.dtype}")
        if operand.stride(along_k) != 1 and operand.shape[along_k] > 1 and operand.numel():
            raise ValueError(f"{name} must be {layout}-major, and has strides {operand.stride()}")


def read(forms: Forms, scale_a: Tensor, scale_b: Tensor, fast_accumulation: bool) -> Scales:
    for name, scale in ("scale_a", scale_a), ("scale_b", scale_b):
        if scale.dtype != torch.float32:
            raise ValueError(f"{name} must be float32, not {scale.dtype}")
    for scaling, (given_a, given_b, shape_a, shape_b) in forms.items():
        if (scale_a.shape, scale_b.shape) == (given_a, given_b):
            return Scales(scaling, scale_a.view(shape_a), scale_b.view(shape_b), fast_accumulation)
    choices = "; or ".join(
        f"{form[0]} and {form[1]}, for each {Matmul.Fp8.Scaling.Name(scaling).lower()}"
        for scaling, form in forms.items()
    )
    given = f"{tuple(scale_a.shape)} and {tuple(scale_b.shape)}"
    raise ValueError(f"scale_a and scale_b have the shapes {given}, and must have {choices}")


def dequantize(a: Tensor, b: Tensor, scales: Scales, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Keeps each operand's layout."""
    of_a, of_b = scales.a, scales.b
    if scales.scaling == Matmul.Fp8.BLOCK:
        k, n = b.shape[-2:]
        of_a = of_a.repeat_interleave(BLOCK, -1)[..., :k]
        of_b = of_b.repeat_interleave(BLOCK, -1).repeat_interleave(BLOCK, -2)[..., :k, :n]
    return a.float().mul_(of_a).to(dtype), b.float().mul_(of_b).to(dtype)
