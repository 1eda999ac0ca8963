"""scaled_mm."""

import contextlib

import torch
from torch import Tensor

from kerncache.gemm import Matmul, _scales
from kerncache.gemm._calls import needs_operator
from kerncache.gemm._fp8_and_grouped import Gemm, compute
from kerncache.gemm._scales import blocks

# Of the formats that later GPUs have.
_MICROSCALES = (torch.float8_e8m0fnu, torch.float8_e4m3fn)


def scaled_mm(
    input: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """Returns `torch._scaled_mm`, for a row-major [m, k] and a column-major [k, n] in FP8.

    The scales are float32, with any strides: one number each; [m, 1] and [1, n]; or, rounding up,
    [m, k / 128] and [k / 128, n / 128].
    """
    tensors = input, mat2, scale_a, scale_b, bias
    if out_dtype is None or out_dtype.itemsize == 1 or scale_a.dtype in _MICROSCALES:
        return torch._scaled_mm(*tensors, scale_result, out_dtype, use_fast_accum)
    call = _operator if needs_operator(tensors) else _compute
    return call(*tensors, out_dtype, use_fast_accum)


def _compute(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None,
    out_dtype: torch.dtype,
    fast_accumulation: bool,
) -> Tensor:
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply the shapes {tuple(a.shape)} and {tuple(b.shape)}")
    _scales.check_operands(a, b)
    m, (k, n) = a.shape[0], b.shape
    if bias is not None and bias.numel() != n:
        raise ValueError(f"bias has {bias.numel()} elements, and must have {n}")
    if scale_a.numel() == scale_b.numel() == 1:
        scale_a, scale_b = scale_a.view(()), scale_b.view(())
    forms: _scales.Forms = {
        Matmul.Fp8.TENSOR: ((), (), (1, 1), (1, 1)),
        Matmul.Fp8.ROW: ((m, 1), (1, n)) * 2,
        Matmul.Fp8.BLOCK: ((m, blocks(k)), (blocks(k), blocks(n))) * 2,
    }
    shapes = scale_a.shape, scale_b.shape
    if (
        shapes[1] == (blocks(k), n)
        and shapes[0] in ((m, blocks(k)), (blocks(m), blocks(k)))
        and all(shapes != form[:2] for form in forms.values())
    ):  # PyTorch's other kinds of blocks.
        return torch._scaled_mm(a, b, scale_a, scale_b, bias, None, out_dtype, fast_accumulation)
    scales = _scales.read(forms, scale_a, scale_b, fast_accumulation)
    bias = None if bias is None else bias.reshape(n).contiguous()
    return compute(Gemm(a, b, out_dtype, scales, bias), _with_pytorch)


def _with_pytorch(p: Gemm) -> Tensor:
    assert p.scales
    scaling, scale_a, scale_b, fast_accumulation = p.scales
    # cuBLAS reads each column of block scales as if it were padded to four.
    padded = scaling != Matmul.Fp8.BLOCK or len(scale_a) % 4 == len(scale_b) % 4 == 0
    if p.a.is_cuda and padded:
        scale_a, scale_b = scale_a.mT.contiguous().mT, scale_b.mT.contiguous().mT
        # What it takes depends on the GPU, and on its release and cuBLAS's.
        with contextlib.suppress(RuntimeError, ValueError):
            return torch._scaled_mm(
                p.a, p.b, scale_a, scale_b, p.bias, None, p.out_dtype, fast_accumulation
            )
    with torch.autocast(p.a.device.type, enabled=False):
        result = torch.mm(*_scales.dequantize(p.a, p.b, p.scales, torch.float32))
    return (result if p.bias is None else result.add_(p.bias)).to(p.out_dtype)


_operator = torch.library.custom_op("kerncache::scaled_mm", _compute, mutates_args=())
_operator.register_fake(lambda a, b, *rest: Gemm(a, b, out_dtype=rest[3]).new_output())
