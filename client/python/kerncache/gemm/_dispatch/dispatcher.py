"""Builds the native dispatcher for this release of torch, loads it, and speaks to it."""

import contextlib
import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from ctypes import byref, c_bool, c_int64, c_size_t
from pathlib import Path

import torch

from kerncache import _environment
from kerncache._errors import Error
from kerncache._hashing import config_hash
from kerncache._report import log
from kerncache._session import Artifact, Item, Kind, session
from kerncache._tools.torch import internals
from kerncache.gemm._dispatch import signature, structs
from kerncache.gemm._dispatch.signature import Request
from kerncache.gemm._dispatch.tuning_policy import Usage
from kerncache.gemm._launcher import understood
from kerncache.v1 import tuner_pb2 as pb

_SOURCES = Path(__file__).with_name("native")
_LIBRARY = Kind("cpp", [internals.DISPATCHER], slow=True)
_FILE = "dispatcher.so"
_SECONDS_TO_COMPILE = 600
_USAGES_AT_ONCE = 32

_OPERATORS = ("mm", "mm.out", "bmm", "bmm.out", "addmm", "addmm.out", "convolution_backward")
_FP8_AND_GROUPED = (
    "_scaled_mm",
    "_scaled_mm.out",
    "_scaled_mm_v2",
    "_grouped_mm",
    "_scaled_grouped_mm",
    "_scaled_grouped_mm_v2",
)
# In the order of Refusal, in serve.h.
_REFUSALS = (
    "deterministic algorithms are switched on",
    "the operands are empty, or of a type or form that has no kernel",
    "addmm scales its terms, or adds more than one row",
    "the tensor given as `out` is not dense, aligned and of the right size",
)


class Dispatcher:
    """Raises `Error` if it cannot be built. Only one thread may take counts."""

    def __init__(self) -> None:
        self._native = _load(_library())
        self._native.kerncache_attach.restype = c_bool
        self._native.kerncache_take_usage.restype = c_size_t
        self._native.kerncache_take_refusals.restype = c_int64
        self._usage = (structs.Usage * _USAGES_AT_ONCE)()

    def attach(self, gpu_models: Sequence[int]) -> None:
        """Takes a number for each device. It is the `gpu_model` of signatures."""
        models = (c_int64 * len(gpu_models))(*gpu_models)
        with _beneath_torchs_overrides():
            if replaced := [name for name in _OPERATORS if _is_replaced(name)]:
                raise Error("FAILED_PRECONDITION", f"the job has its own kernel for {replaced[0]}")
            fp8_and_grouped = c_bool(not any(map(_is_replaced, _FP8_AND_GROUPED)))
            if not self._native.kerncache_attach(models, c_size_t(len(models)), fp8_and_grouped):
                raise Error("FAILED_PRECONDITION", f"torch {torch.__version__} is not supported")

    def detach(self) -> None:
        with _beneath_torchs_overrides():
            self._native.kerncache_detach()

    def install(
        self,
        request: Request,
        plan: pb.Plan | None,
        eager_only: bool = False,
        on_trial: bool = False,
    ) -> None:
        """None leaves the request's GEMMs to PyTorch."""
        converted = None
        if plan is not None:
            if not understood(plan, newest_version=2):
                raise Error("UNIMPLEMENTED", "the plan is malformed, or newer than this package")
            converted = structs.convert(plan, eager_only, on_trial)
            # Other threads may still launch it while the interpreter frees its objects.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(converted))
        self._native.kerncache_install(
            structs.Signature(*request.signature),
            request.open_field,
            c_int64(request.least),
            None if converted is None else byref(converted),
        )

    def take_usage(self) -> Iterator[list[Usage]]:
        """Yields the counts in portions that each take less than a millisecond to work through."""
        count = _USAGES_AT_ONCE
        while count == _USAGES_AT_ONCE:
            count = self._native.kerncache_take_usage(self._usage, c_size_t(_USAGES_AT_ONCE))
            yield [
                Usage(signature.read(each.signature[:]), each.open_field, each.calls, each.served)
                for each in self._usage[:count]
            ]

    def take_refusals(self) -> Counter[str]:
        take = self._native.kerncache_take_refusals
        return +Counter({reason: take(index) for index, reason in enumerate(_REFUSALS)})

    def take_failure(self) -> int:
        """Returns the CUresult of a launch that failed, or 0."""
        return int(self._native.kerncache_take_failure())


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


def compiler() -> str:
    return os.environ.get("CXX") or "g++"


def _library() -> bytes:
    def describe() -> Item:
        sources = {path.name: path.read_text() for path in _SOURCES.iterdir()}
        environment = {
            "torch": f"{torch.__version__} {torch.version.git_version} {_abi_flag()}",
            "machine": platform.machine(),
            "command": compiler(),
            **_environment.compiler(compiler()),
            **_environment.libc(),
        }
        return Item(f"gemm-dispatcher-{config_hash(sources)[:32]}", environment)

    return session.make_once(
        _LIBRARY,
        describe,
        functools.partial(_compile, compiler()),
        dump=lambda library: Artifact({_FILE: library}),
        load=lambda files: files[_FILE],
    )


def _abi_flag() -> str:
    return f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"


def _compile(compiler: str) -> bytes:
    log.info("building the dispatcher for --gemms, once for this release of torch")
    root = Path(torch.__file__).parent
    with tempfile.TemporaryDirectory() as directory:
        target = Path(directory, _FILE)
        command = [*shlex.split(compiler), f"{_SOURCES}/operators.cc", "-o", str(target)]
        command += ["-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", _abi_flag()]
        command += [f"-isystem{root}/include", f"-isystem{root}/include/torch/csrc/api/include"]
        command += [f"-L{root}/lib", "-lc10", "-ltorch_cpu", "-ltorch_cuda", "-ldl"]
        try:
            ended = subprocess.run(
                command,
                capture_output=True,
                errors="replace",
                timeout=_SECONDS_TO_COMPILE,
                check=False,
            )
        except OSError as error:
            message = f"it needs a C++ compiler, g++ or $CXX: {error}"
            raise Error("FAILED_PRECONDITION", message) from None
        if ended.returncode:
            log.debug("%s", ended.stderr)
            first = next((line for line in ended.stderr.splitlines() if "error" in line), "")
            raise Error("FAILED_PRECONDITION", f"{compiler} cannot build the dispatcher: {first}")
        return target.read_bytes()


def _load(library: bytes) -> ctypes.PyDLL:
    """The calls are short, so they keep the GIL rather than wait for it again.

    The file stays open, since the loader would take another with its number for this one.
    """
    descriptor = os.memfd_create(_FILE)
    with open(descriptor, "wb", closefd=False) as file:
        file.write(library)
    return ctypes.PyDLL(f"/proc/self/fd/{descriptor}")
