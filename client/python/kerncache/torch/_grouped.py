"""grouped_mm and scaled_grouped_mm."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from kerncache.gemm import Matmul, _scales
from kerncache.gemm._calls import needs_operator
from kerncache.gemm._fp8_and_grouped import Gemm, compute
from kerncache.gemm._scales import blocks


def grouped_mm(
    input: Tensor,
    mat2: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """Returns `torch._grouped_mm`. `offs` has the end of each group, as int32 on the device.

    With a `mat2` of [groups, k, n] they divide the rows of `input`, and rows after the last group
    are not written. With one of [k, n] they divide k, and the result is [groups, m, n].
    """
    if input.dim() != 2 or offs is None or bias is not None or out_dtype not in (None, input.dtype):
        return torch._grouped_mm(input, mat2, offs, bias, out_dtype)
    tensors = input, mat2, offs
    return (_operator if needs_operator(tensors) else _compute)(*tensors)


def scaled_grouped_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """Returns `torch._scaled_grouped_mm`: `grouped_mm` for the operands of `scaled_mm`.

    Where rows are divided, the scales are [m] and [groups, n], or for blocks [m, k / 128] and
    [groups, k / 128, n / 128]. Where k is, they are [groups * m] and [groups * n], or
    [m, k / 128] and [k / 128, n / 128].
    """
    tensors = input, mat2, scale_a, scale_b, offs
    if (
        input.dim() != 2
        or offs is None
        or bias is not None
        or scale_result is not None
        or scale_a.dtype == torch.float8_e8m0fnu
    ):
        return torch._scaled_grouped_mm(*tensors, bias, scale_result, out_dtype, use_fast_accum)
    call = _scaled_operator if needs_operator(tensors) else _compute_scaled
    return call(input, mat2, scale_a, scale_b, offs, out_dtype or torch.bfloat16, use_fast_accum)


def _check_groups(a: Tensor, b: Tensor, offsets: Tensor) -> None:
    if b.dim() not in (2, 3) or a.shape[1] != b.shape[-2]:
        raise ValueError(f"cannot multiply the shapes {tuple(a.shape)} and {tuple(b.shape)}")
    if offsets.dtype != torch.int32:
        raise ValueError(f"offs must be int32, not {offsets.dtype}")
    if offsets.dim() != 1 or not len(offsets) or (b.dim() == 3 and len(offsets) != len(b)):
        raise ValueError(f"offs has the shape {tuple(offsets.shape)}, and needs one end a group")


def _compute(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    _check_groups(a, b, offsets)
    if a.dtype != b.dtype or a.element_size() == 1:
        raise ValueError(f"cannot multiply {a.dtype} by {b.dtype}; FP8 needs scaled_grouped_mm")
    return compute(Gemm(a, b, a.dtype, offsets=offsets.contiguous()), _with_pytorch)


def _compute_scaled(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offsets: Tensor,
    out_dtype: torch.dtype,
    fast_accumulation: bool,
) -> Tensor:
    _check_groups(a, b, offsets)
    _scales.check_operands(a, b)
    groups, m, (k, n) = len(offsets), len(a), b.shape[-2:]
    forms: _scales.Forms = {
        Matmul.Fp8.ROW: ((m,), (groups, n), (m, 1), (groups, 1, n))
        if b.dim() == 3
        else ((groups * m,), (groups * n,), (groups, m, 1), (groups, 1, n)),
        Matmul.Fp8.BLOCK: ((m, blocks(k)), (*b.shape[:-2], blocks(k), blocks(n))) * 2,
    }
    scales = _scales.read(forms, scale_a, scale_b, fast_accumulation)
    return compute(Gemm(a, b, out_dtype, scales, offsets=offsets.contiguous()), _with_pytorch)


def _with_pytorch(p: Gemm) -> Tensor:
    assert p.offsets is not None
    if p.a.numel() * p.b.numel() == 0:
        return p.new_output().zero_()
    # As our kernels take them. PyTorch's would fail an assertion, which ends the process's CUDA.
    offsets = p.offsets.clamp(0, p.tokens).cummax(0).values
    if p.scales is None:
        return _multiply(p.a, p.b, offsets)

    scaling, scale_a, scale_b, fast_accumulation = p.scales
    if scaling == Matmul.Fp8.ROW and p.a.is_cuda and not p.divides_k:
        # What it takes depends on the GPU and on its release.
        with contextlib.suppress(RuntimeError, ValueError):
            rows, columns = scale_a[:, 0].contiguous(), scale_b[:, 0].contiguous()
            return torch._scaled_grouped_mm(
                p.a, p.b, rows, columns, offsets, None, None, p.out_dtype, fast_accumulation
            ).contiguous()
    dtype = torch.bfloat16 if p.out_dtype == torch.bfloat16 else torch.float32
    if scaling == Matmul.Fp8.ROW and p.divides_k:
        result = _multiply(p.a.to(dtype), p.b.to(dtype), offsets) * scale_a * scale_b
    else:
        result = _multiply(*_scales.dequantize(p.a, p.b, p.scales, dtype), offsets)
    return result.to(p.out_dtype)


def _multiply(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    if b.dim() == 2:  # Only in this layout may a group end anywhere.
        a, b = _in_aligned_rows(a.mT).mT, _in_aligned_rows(b)
    else:
        a = _in_aligned_rows(a)
        b = _in_aligned_rows(b.mT).mT if b.stride(1) == 1 else _in_aligned_rows(b)
    return torch._grouped_mm(a, b, offsets).contiguous()


def _in_aligned_rows(tensor: Tensor) -> Tensor:
    """PyTorch's kernel takes only rows that start at multiples of 16 bytes."""
    *outer, width = tensor.shape
    vector = 16 // tensor.element_size()
    if (
        tensor.stride(-1) == 1
        and tensor.data_ptr() % 16 == 0
        and all(stride % vector == 0 and stride >= width for stride in tensor.stride()[:-1])
    ):
        return tensor
    return tensor.new_empty((*outer, width + -width % vector))[..., :width].copy_(tensor)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b, offsets = ctx.saved_tensors
    grad = grad.contiguous()
    grad_a = grad_b = None
    if ctx.needs_input_grad[0] and b.dim() == 3:
        grad_a = grouped_mm(grad, b.mT, offsets)
    elif ctx.needs_input_grad[0]:
        grad_a = grouped_mm(b, grad.mT, offsets).mT
    if ctx.needs_input_grad[1] and b.dim() == 3 and b.stride(1) == 1:
        grad_b = grouped_mm(grad.mT, a, offsets).mT  # In the layout of b, which spares a copy.
    elif ctx.needs_input_grad[1]:
        grad_b = grouped_mm(a.mT, grad, offsets)
    return grad_a, grad_b, None


_operator = torch.library.custom_op("kerncache::grouped_mm", _compute, mutates_args=())
_operator.register_fake(lambda a, b, offsets: Gemm(a, b, a.dtype, offsets=offsets).new_output())
_operator.register_autograd(_backward, setup_context=_save)

_scaled_operator = torch.library.custom_op(
    "kerncache::scaled_grouped_mm", _compute_scaled, mutates_args=()
)
_scaled_operator.register_fake(
    lambda a, b, *rest: Gemm(a, b, out_dtype=rest[3], offsets=rest[2]).new_output()
)
