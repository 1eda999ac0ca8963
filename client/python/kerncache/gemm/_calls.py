"""Reads PyTorch's operands and switches for the launcher, which says whether they are eligible."""

import ctypes
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor

from kerncache._tools.torch import internals
from kerncache.gemm import Problem, _native, _signature
from kerncache.gemm._native import Switch
from kerncache.gemm._signature import CONV_WEIGHT_GRAD, Request

DTYPES = {torch.bfloat16: Problem.BF16, torch.float16: Problem.FP16, torch.float32: Problem.FP32}
FP8_DTYPES = {torch.float8_e4m3fn: Problem.E4M3, torch.float8_e5m2: Problem.E5M2}
FITS = internals.GEMM_OPERATORS.fits()

_ALL_DTYPES = DTYPES | FP8_DTYPES
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_MAX_RANK = 4
_C: Any = torch._C


def needs_operator(tensors: Iterable[Tensor | None], records: bool = True) -> bool:
    """Whether PyTorch's dispatcher has anything to add to a call. It costs more than the launch.

    Without `records`, the caller sees to autograd itself.
    """
    if torch.compiler.is_compiling() or not FITS:
        return True
    records = records and torch.is_grad_enabled()
    for t in tensors:
        if t is not None and (
            type(t) not in _PLAIN_TYPES or t.is_neg() or (records and t.requires_grad)
        ):
            return True
    return bool(
        _C._is_any_autocast_enabled()
        or _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
    )


def phase() -> int:
    """Operands that require a gradient come here from within an autograd.Function."""
    if (task := _C._current_graph_task_id()) != -1:
        return _native.BACKWARD + int(task)
    if torch.is_grad_enabled():
        return _native.GRAD_MODE
    # Such a function switches forward-mode gradients off too, which no_grad() does not.
    is_outside = _C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled()
    return _native.NO_GRAD if is_outside else _native.RECORDING


def matmul_settings(dtype: torch.dtype) -> tuple[bool, Any, bool]:
    """All that `switches` goes by, as it is quickest to read."""
    deterministic = _C._get_deterministic_algorithms()
    if dtype is torch.bfloat16:
        return deterministic, _C._get_cublas_allow_bf16_reduced_precision_reduction(), False
    if dtype is torch.float16:
        reduction = _C._get_cublas_allow_fp16_reduced_precision_reduction()
        return deterministic, reduction, _C._get_cublas_allow_fp16_accumulation()
    return deterministic, internals.fp32_precision("cuda", "matmul"), False


def conv_settings(dtype: torch.dtype) -> tuple[bool, Any, bool]:
    cudnn = torch.backends.cudnn
    precision = internals.fp32_precision("cudnn", "conv") if dtype is torch.float32 else False
    deterministic = _C._get_deterministic_algorithms() or cudnn.deterministic
    return deterministic, precision, not cudnn.enabled


def _switches(deterministic: bool, precision: Any, is_other: bool) -> int:
    """`precision` is FP32's mode, or else whether partial sums may be rounded.

    From torch 2.10 on, that comes with whether k may be split.
    """
    if isinstance(precision, str):
        allowed = Switch.ALLOW_TF32 * (precision == "tf32")
        is_other |= precision not in ("none", "ieee", "tf32")
    else:
        may_round, may_split = precision if isinstance(precision, tuple) else (precision, True)
        allowed = Switch.ALLOW_REDUCED_PRECISION_REDUCTION * may_round
        is_other |= not may_split
    return allowed | Switch.DETERMINISTIC_ONLY * deterministic | Switch.OTHER_ARITHMETIC * is_other


def key_of(tensor: Tensor) -> Hashable:
    """All that `describe` reads of it."""
    is_aligned = tensor.data_ptr() % 16 == 0
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), is_aligned


def describe(
    operation: int, a: Tensor, output_dtype: torch.dtype | None = None, **fields: Any
) -> Request | None:
    """Takes the other fields of `_native.Call`. Returns None for what is left to PyTorch."""

    def convert(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        is_plain = value.device == a.device and value.dim() <= _MAX_RANK
        kind = _ALL_DTYPES.get(value.dtype, 0) if is_plain else 0
        layout = tuple(value.shape[:_MAX_RANK]), value.stride()[:_MAX_RANK]
        return ctypes.pointer(_native.Tensor(value.data_ptr(), kind, value.dim(), *layout))

    settings = conv_settings if operation == CONV_WEIGHT_GRAD else matmul_settings
    call = _native.Call(
        operation=operation,
        switches=_switches(*settings(a.dtype)),
        output_type=_ALL_DTYPES.get(output_dtype or a.dtype, 0),
        **{name: convert(value) for name, value in {"a": a, **fields}.items()},
    )
    gemm = _native.Gemm()
    if _native.library().kerncache_describe(ctypes.byref(call), ctypes.byref(gemm)):
        return None
    return Request.only(_signature.read(gemm.fields[:]), gemm.open_field)
