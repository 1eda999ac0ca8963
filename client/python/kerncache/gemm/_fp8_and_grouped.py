"""GEMMs with scales or groups, and the kernels that serve them."""

import functools
import statistics
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from kerncache.gemm import Matmul, Problem
from kerncache.gemm._plan_cache import DTYPES, Kernel, describe_operand, kernels
from kerncache.gemm._ranges import FEW_SIZES, bounds_around

FP8_DTYPES = {torch.float8_e4m3fn: Problem.E4M3, torch.float8_e5m2: Problem.E5M2}

_ALL_DTYPES = DTYPES | FP8_DTYPES
_MAX_GROUPS = 1024
_ROUNDS = 4
_HOLD_CYCLES = 1_000_000


class Scales(NamedTuple):
    """Each has its operand's rows and columns as its last two dimensions, after any groups."""

    scaling: "Matmul.Fp8.Scaling"
    a: Tensor
    b: Tensor
    fast_accumulation: bool


class Gemm(NamedTuple):
    """Operands that are known to fit together. With `offsets`, a 3-D `b` means groups of rows."""

    a: Tensor
    b: Tensor
    out_dtype: torch.dtype
    scales: Scales | None = None
    bias: Tensor | None = None
    offsets: Tensor | None = None

    @property
    def divides_k(self) -> bool:
        return self.offsets is not None and self.b.dim() == 2

    @property
    def tokens(self) -> int:
        return self.a.shape[self.divides_k]

    def new_output(self) -> Tensor:
        groups = self.offsets.shape if self.offsets is not None and self.divides_k else ()
        return self.a.new_empty((*groups, self.a.shape[0], self.b.shape[-1]), dtype=self.out_dtype)

    def tensors(self) -> tuple[Tensor | None, ...]:
        scales = (self.scales.a, self.scales.b) if self.scales else (None, None)
        return self.a, self.b, self.bias, *scales, self.offsets


Fallback = Callable[[Gemm], Tensor]


def compute(gemm: Gemm, with_pytorch: Fallback) -> Tensor:
    """Raises ValueError unless all tensors are on one device."""
    if len(devices := {t.device for t in gemm.tensors() if t is not None}) > 1:
        raise ValueError(f"the tensors are on {' and '.join(sorted(map(str, devices)))}")
    if not _is_on_hopper(gemm.a):
        return with_pytorch(gemm)
    signature = (
        *(
            None if t is None else (t.shape, t.stride(), t.dtype, t.data_ptr() % 16 == 0)
            for t in gemm.tensors()
        ),
        gemm.a.get_device(),
        gemm.out_dtype,
        gemm.scales and gemm.scales.fast_accumulation,
    )
    try:
        kernel = kernels.known[signature]
    except KeyError:
        problem = _widen(gemm, _describe(gemm))
        device = gemm.a.get_device()
        # Many signatures lead to the problem of one range.
        shared = device, problem and problem.SerializeToString()
        beats_pytorch = functools.partial(_beats_pytorch, gemm, with_pytorch)
        kernel = kernels.fetch(shared, device, (), lambda: problem, beats_pytorch)
        if shared in kernels.known:
            kernels.known[signature] = kernel
    return with_pytorch(gemm) if kernel is None else _launch(kernel, gemm)


def _is_on_hopper(tensor: Tensor) -> bool:
    return tensor.is_cuda and _capability(tensor.get_device()) == (9, 0)


_capability = functools.cache(torch.cuda.get_device_capability)


def _launch(kernel: Kernel, gemm: Gemm) -> Tensor:
    a, b, bias, *rest = (0 if t is None else t.data_ptr() for t in gemm.tensors())
    return kernel.run(a, b, bias, gemm.new_output(), tuple(rest), gemm.tokens)


def _describe(p: Gemm) -> Problem | None:
    """Returns None for operands that the daemon has no kernel for."""
    groups = 0 if p.offsets is None else len(p.offsets)
    if (
        p.a.numel() * p.b.numel() == 0
        or p.a.dtype not in _ALL_DTYPES
        or p.a.element_size() > 2
        or p.out_dtype not in DTYPES
        or groups > _MAX_GROUPS
        or (p.bias is not None and p.bias.dtype != p.out_dtype)
    ):
        return None
    matmul = Matmul(
        m=p.a.shape[0],
        n=p.b.shape[-1],
        k=p.a.shape[1],
        a=describe_operand(p.a),
        b=describe_operand(p.b),
        bias=p.bias is not None,
        m_groups=0 if p.divides_k else groups,
        k_groups=groups if p.divides_k else 0,
    )
    if p.scales:
        fp8 = matmul.fp8
        fp8.scaling, fp8.fast_accumulation = p.scales.scaling, p.scales.fast_accumulation
        fp8.b_dtype, fp8.output_dtype = FP8_DTYPES[p.b.dtype], DTYPES[p.out_dtype]
        # Left unset, the strides of PyTorch's layout follow the rows within a range.
        if not p.scales.a.mT.is_contiguous():
            fp8.a_scales.CopyFrom(describe_operand(p.scales.a))
        fp8.b_scales.CopyFrom(describe_operand(p.scales.b))
    return Problem(dtype=_ALL_DTYPES[p.a.dtype], matmul=matmul)


def _widen(p: Gemm, problem: Problem | None) -> Problem | None:
    """Returns the problem of a range instead, once GEMMs like it have had many token counts."""
    if problem is None:
        return None
    if p.divides_k and not (p.scales is None and p.a.stride(0) == p.b.stride(1) == 1):
        return problem
    ranged = Problem()
    ranged.CopyFrom(problem)
    field = "k" if p.divides_k else "m"
    setattr(ranged.matmul, field, 0)
    counts = kernels.token_counts.setdefault(ranged.SerializeToString(), set())
    if len(counts) < FEW_SIZES:
        counts.add(p.tokens)
    if p.tokens in counts:
        return problem
    for name, size in zip((f"least_{field}", field), bounds_around(p.tokens), strict=True):
        setattr(ranged.matmul, name, size)
    return ranged


def _beats_pytorch(gemm: Gemm, with_pytorch: Fallback, kernel: Kernel) -> bool | None:
    if (
        gemm.scales
        and gemm.offsets is not None
        and (gemm.divides_k or gemm.scales.scaling == Matmul.Fp8.BLOCK)
    ):
        return True  # The fallback would dequantize all experts, for which there may be no room.
    with torch.cuda.device(gemm.a.device):
        if torch.cuda.is_current_stream_capturing():
            return None
        if gemm.offsets is not None:  # This call's own may be far from typical.
            gemm = gemm._replace(offsets=_uneven(gemm.offsets, gemm.tokens))
        ours = functools.partial(_launch, kernel, gemm)
        theirs = functools.partial(with_pytorch, gemm)
        ours(), theirs()
        ratios = [_milliseconds(ours) / _milliseconds(theirs) for _ in range(_ROUNDS)]
    return statistics.median(ratios) < 1


def _uneven(like: Tensor, tokens: int) -> Tensor:
    ends = torch.linspace(0.2, 1.2, len(like), device=like.device).cumsum(0)
    return (ends / ends[-1] * tokens).to(like.dtype) // 16 * 16


def _milliseconds(call: Callable[[], object]) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    # The GPU then does not wait for the host between the events.
    torch._C._cuda_sleep(_HOLD_CYCLES)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))
