"""The library that launches plans, with what _launch/interface.h declares."""

import contextlib
import ctypes
import enum
import functools
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from kerncache._client.own_daemon import find_program
from kerncache._errors import Error
from kerncache._session import Kind
from kerncache._version import __version__
from kerncache.gemm import _build
from kerncache.v1 import tuner_pb2 as pb

_FILE = f"libkerncache-launch-{__version__}.so"
_STATUS_NAMES = {8: "RESOURCE_EXHAUSTED", 9: "FAILED_PRECONDITION", 12: "UNIMPLEMENTED"}
_INVALID_ARGUMENT = 3

NO_GRAD, GRAD_MODE, RECORDING, BACKWARD = range(4)


class Switch(enum.IntFlag):
    DETERMINISTIC_ONLY = 1
    ALLOW_TF32 = 2
    ALLOW_REDUCED_PRECISION_REDUCTION = 4
    OTHER_ARITHMETIC = 8


class EntryFlag(enum.IntFlag):
    EAGER_ONLY = 1
    ON_TRIAL = 2
    ALWAYS = 4
    AT_ONCE = 8


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int64, "type rank"),
        *_fields(c_int64 * 4, "sizes strides"),
    )


class Call(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "operation switches"),
        *_fields(POINTER(Tensor), "a b bias"),
        *_fields(c_int64, "output_type activation groups scaling fast_accumulation"),
        *_fields(POINTER(Tensor), "a_scales b_scales"),
        ("weight_sizes", c_int64 * 4),
        *_fields(c_int64 * 2, "stride padding dilation"),
        ("channels_last", c_int64),
    )


class Gemm(ctypes.Structure):
    _fields_ = (*_fields(c_int64, "owner open_field"), ("fields", c_int64 * 33))


class Choice(ctypes.Structure):
    _fields_ = (("entry", c_void_p), ("workspace_size", c_uint64), ("wants_trial", c_int64))


class Usage(ctypes.Structure):
    _fields_ = (("gemm", Gemm), *_fields(c_int64, "calls served"))


Baseline = ctypes.CFUNCTYPE(ctypes.c_bool, c_void_p)

_RUN = c_void_p, c_void_p, c_int, c_char_p, c_void_p
# The type of the result, and those of the arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "last_error": (c_char_p,),
    "read_plan": (c_int, c_char_p, c_size_t, c_void_p),
    "workspace_size": (c_uint64, c_void_p),
    "load": (c_int, c_void_p, c_int),
    "launch": (c_int, c_void_p, c_int, c_int64, c_char_p, c_size_t, c_void_p),
    "describe": (c_int, c_void_p, c_void_p),
    "install": (None, c_void_p, c_int64, c_void_p, c_int),
    "choose": (Choice, c_void_p, c_int, c_void_p, c_int, c_int),
    "run": (c_int, *_RUN),
    "try": (c_int, *_RUN, Baseline, c_void_p),
    "retire": (None, c_void_p, c_void_p),
    "take_usage": (c_size_t, c_int64, c_void_p, c_size_t),
}


@functools.cache
def library() -> ctypes.CDLL:
    """Raises `Error` if it is neither installed nor can be built."""
    loaded = _load()
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(loaded, f"kerncache_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def _load() -> ctypes.CDLL:
    """Its names are global, for the dispatcher."""
    for path in _installed():
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    sources = sorted(_build.LAUNCHER_SOURCES.glob("*.[ch]*"))
    return ctypes.CDLL(_build.build("launcher", Kind("cpp", []), sources), ctypes.RTLD_GLOBAL)


def _installed() -> Iterator[Path]:
    yield Path(__file__).with_name(_FILE)
    if program := find_program():
        yield Path(program).resolve().parents[1] / "lib/kerncache" / _FILE


def last_error() -> str:
    return str(library().kerncache_last_error().decode(errors="replace"))


def check(code: int) -> None:
    if code == _INVALID_ARGUMENT:
        raise ValueError(last_error())
    if code:
        raise Error(_STATUS_NAMES.get(code, "INTERNAL"), last_error())


def read_plan(plan: pb.Plan) -> c_void_p:
    """Raises `Error` unless it is fully understood."""
    known = pb.Problem()
    known.CopyFrom(plan.problem)
    known.DiscardUnknownFields()
    if known.ByteSize() != plan.problem.ByteSize():
        raise Error("UNIMPLEMENTED", "the plan's problem is newer than this client")
    return _read_once(plan.SerializeToString())


@functools.cache
def _read_once(plan: bytes) -> c_void_p:
    """It is never freed, since a CUDA graph may have captured its kernels."""
    handle = c_void_p()
    check(library().kerncache_read_plan(plan, len(plan), ctypes.byref(handle)))
    return handle
