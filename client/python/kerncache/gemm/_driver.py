"""The few parts of the CUDA driver's API that launching a plan takes."""

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p

from kerncache._errors import Error

CLUSTER_DIMENSION = 4
PROGRAMMATIC_STREAM_SERIALIZATION = 6
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_memory", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


@functools.cache
def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error("FAILED_PRECONDITION", f"there is no NVIDIA driver: {error}") from None


def check(result: int) -> None:
    if result != 0:
        text = c_char_p()
        library().cuGetErrorString(result, byref(text))
        raise Error("INTERNAL", f"CUDA error {result}: {(text.value or b'').decode()}")


@functools.cache
def primary_context(device: int) -> c_void_p:
    """The context that PyTorch and the CUDA runtime use."""
    handle, context = c_int(), c_void_p()
    check(library().cuInit(0))
    check(library().cuDeviceGet(byref(handle), device))
    check(library().cuDevicePrimaryCtxRetain(byref(context), handle))
    return context


@functools.cache
def load_function(device: int, cubin: bytes, name: str, shared_memory: int) -> c_void_p:
    """Never unloads it, since a CUDA graph may have captured it."""
    driver, module, function = library(), c_void_p(), c_void_p()
    check(driver.cuCtxPushCurrent_v2(primary_context(device)))
    try:
        check(driver.cuModuleLoadData(byref(module), cubin))
        check(driver.cuModuleGetFunction(byref(function), module, name.encode()))
        check(driver.cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_memory))
    finally:
        driver.cuCtxPopCurrent_v2(None)
    return function
