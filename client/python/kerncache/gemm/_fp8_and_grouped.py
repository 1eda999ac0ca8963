"""GEMMs with scales or groups, and the kernels that serve them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kerncache.gemm import Matmul, _calls, _plan_cache
from kerncache.gemm._native import Choice
from kerncache.gemm._plan_cache import Call, Route
from kerncache.gemm._signature import GROUPS_OF_K, GROUPS_OF_M, MATMUL

_HOLD_CYCLES = 4_000_000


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
    tensors = gemm.tensors()
    if len(devices := {t.device for t in tensors if t is not None}) > 1:
        raise ValueError(f"the tensors are on {' and '.join(sorted(map(str, devices)))}")
    if not (_calls.FITS and is_on_hopper(gemm.a)):
        return with_pytorch(gemm)
    key = (
        *(None if t is None else _calls.key_of(t) for t in tensors),
        gemm.out_dtype,
        gemm.scales and gemm.scales.fast_accumulation,
        torch.are_deterministic_algorithms_enabled(),
    )
    try:
        route = _plan_cache.cache.routes[key]
    except KeyError:
        route = _plan_cache.cache.add_route(key, gemm.a, lambda: _call_of(gemm))
    if route and (choice := route.choose()):
        if choice.wants_trial:
            _try(route, choice, gemm, with_pytorch)
        elif (output := _run(route, choice, gemm)) is not None:
            return output
    return with_pytorch(gemm)


def is_on_hopper(tensor: Tensor) -> bool:
    return tensor.is_cuda and _capability(tensor.get_device()) == (9, 0)


_capability = functools.cache(torch.cuda.get_device_capability)


def _run(
    route: Route, choice: Choice, gemm: Gemm, baseline: Callable[[], bool] | None = None
) -> Tensor | None:
    a, b, bias, *rest = (0 if t is None else t.data_ptr() for t in gemm.tensors())
    output = gemm.new_output()
    return output if route.run(choice, (a, b, bias), output, tuple(rest), baseline) else None


def _call_of(p: Gemm) -> Call | None:
    operation = MATMUL if p.offsets is None else GROUPS_OF_K if p.divides_k else GROUPS_OF_M
    fields: dict[str, Any] = {"groups": 0 if p.offsets is None else len(p.offsets)}
    dequantizes = False
    if p.scales:
        scaling, a_scales, fields["b_scales"], fields["fast_accumulation"] = p.scales
        # Left unset, the strides of PyTorch's layout follow the rows within a range.
        fields |= {
            "scaling": scaling,
            "a_scales": None if a_scales.mT.is_contiguous() else a_scales,
        }
        # The fallback would do so for all experts, for which there may be no room.
        dequantizes = operation != MATMUL and (p.divides_k or scaling == Matmul.Fp8.BLOCK)
    request = _calls.describe(operation, p.a, p.out_dtype, b=p.b, bias=p.bias, **fields)
    return request and Call(request, (), has_pytorch_kernel=not dequantizes, is_limited=False)


def _try(route: Route, choice: Choice, gemm: Gemm, with_pytorch: Fallback) -> None:
    is_warm = False

    def baseline() -> bool:
        nonlocal is_warm
        try:
            with_pytorch(gemm)
        except Exception:  # The caller's own call of it raises that again.
            return False
        if not is_warm:  # The GPU then does not wait for the host while the two are timed.
            torch._C._cuda_sleep(_HOLD_CYCLES)
        is_warm = True
        return True

    if gemm.offsets is not None:  # This call's own may be far from typical.
        gemm = gemm._replace(offsets=_uneven(gemm.offsets, gemm.tokens))
    with torch.cuda.device(gemm.a.device):
        _run(route, choice, gemm, baseline)


def _uneven(like: Tensor, tokens: int) -> Tensor:
    ends = torch.linspace(0.2, 1.2, len(like), device=like.device).cumsum(0)
    return (ends / ends[-1] * tokens).to(like.dtype) // 16 * 16
