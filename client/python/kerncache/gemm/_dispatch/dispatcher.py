"""Builds the native dispatcher for this release of torch, loads it, and speaks to it."""

import contextlib
import ctypes
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from ctypes import c_bool, c_char_p, c_int64, c_size_t
from pathlib import Path

import torch

from kerncache._errors import Error
from kerncache._session import Kind
from kerncache._tools.torch import internals
from kerncache.gemm import _build
from kerncache.gemm._table import Plans

# In place of a model's number.
NO_FAST_KERNELS = -1

_SOURCES = Path(__file__).with_name("native")
_LIBRARY = Kind("cpp", [internals.DISPATCHER], slow=True)

_OPERATORS = ("mm", "mm.out", "bmm", "bmm.out", "addmm", "addmm.out", "convolution_backward")
_FP8_AND_GROUPED = (
    "_scaled_mm",
    "_scaled_mm.out",
    "_scaled_mm_v2",
    "_grouped_mm",
    "_scaled_grouped_mm",
    "_scaled_grouped_mm_v2",
)
# In the order of Refusal, in serve.h, from 1 on.
_REFUSALS = (
    "deterministic algorithms are switched on",
    "the operands are empty, or of a type or form that has no kernel",
    "the job has asked for arithmetic that our kernels do not have",
    "addmm scales its terms, or adds more than one row",
    "the tensor given as `out` is not dense, aligned and of the right size",
    "there are no fast kernels for its GPU",
)


class Dispatcher:
    """Raises `Error` if it cannot be built. Only one thread may take counts."""

    def __init__(self) -> None:
        self.plans = Plans()
        # The calls are short, so they keep the GIL rather than wait for it again.
        self._native = ctypes.PyDLL(_library())
        self._native.kerncache_attach.restype = c_bool
        self._native.kerncache_take_refusals.restype = c_int64
        self._native.kerncache_failure.restype = c_char_p

    def attach(self, gpu_models: Sequence[int]) -> None:
        """Takes a number for each device. It is the `gpu_model` of signatures."""
        models = (c_int64 * len(gpu_models))(*gpu_models), c_size_t(len(gpu_models))
        with _beneath_torchs_overrides():
            if replaced := [name for name in _OPERATORS if _is_replaced(name)]:
                raise Error("FAILED_PRECONDITION", f"the job has its own kernel for {replaced[0]}")
            fp8_and_grouped = c_bool(not any(map(_is_replaced, _FP8_AND_GROUPED)))
            if not self._native.kerncache_attach(
                c_int64(self.plans.owner), *models, fp8_and_grouped
            ):
                raise Error("FAILED_PRECONDITION", f"torch {torch.__version__} is not supported")

    def detach(self) -> None:
        with _beneath_torchs_overrides():
            self._native.kerncache_detach()

    def take_refusals(self) -> Counter[str]:
        take = self._native.kerncache_take_refusals
        return +Counter({reason: take(index) for index, reason in enumerate(_REFUSALS, 1)})

    def failure(self) -> str:
        """Returns the error of the first launch that failed, if any."""
        return str((self._native.kerncache_failure() or b"").decode(errors="replace"))


@contextlib.contextmanager
def _beneath_torchs_overrides() -> Iterator[None]:
    """From 2.13 on, torch has kernels in Python for special cases, such as an outer product.

    Registered again after ours, they keep their cases and pass the rest on to ours.
    """
    disable = internals.python_native.optional("operations_disabled")
    overridden = filter(_is_replaced, (*_OPERATORS, *_FP8_AND_GROUPED))
    with warnings.catch_warnings(), disable(*overridden) if disable else contextlib.nullcontext():
        warnings.simplefilter("ignore")  # PyTorch warns of every kernel that is replaced.
        yield


def _is_replaced(operator: str) -> bool:
    """PyTorch registers its own kernels in files with names like RegisterCUDA_0.cpp."""
    kernels = torch._C._dispatch_dump(f"aten::{operator}").splitlines()
    return any(line.startswith("CUDA:") and "RegisterCUDA" not in line for line in kernels)


def _library() -> str:
    root = Path(torch.__file__).parent
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"
    options = [abi, f"-isystem{root}/include", f"-isystem{root}/include/torch/csrc/api/include"]
    options += [f"-L{root}/lib", "-lc10", "-ltorch_cpu", "-ltorch_cuda"]
    sources = [*sorted(_SOURCES.iterdir()), _build.LAUNCHER_SOURCES / "interface.h"]
    release = {"torch": f"{torch.__version__} {torch.version.git_version} {abi}"}
    return _build.build("dispatcher", _LIBRARY, sources, options, release)
