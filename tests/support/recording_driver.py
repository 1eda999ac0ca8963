"""Builds and reads recording_driver.c. A process that loads it can have no other driver."""

import ctypes
import subprocess
from pathlib import Path


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint32) for name in ("grid", "block", "shared_memory")),
        ("argument", ctypes.c_ubyte * 576),
    )


def build(directory):
    source, library = Path(__file__).with_suffix(".c"), directory / "driver.so"
    command = ["cc", "-shared", "-fPIC", source, "-Wl,-soname,libcuda.so.1", "-o", library]
    subprocess.run(command, check=True)
    return library


class RecordingDriver:
    """Its attributes are the driver's integers."""

    def __init__(self, path):
        vars(self)["library"] = ctypes.CDLL(str(path))

    def __getattr__(self, name):
        return ctypes.c_int.in_dll(self.library, name).value

    def __setattr__(self, name, value):
        ctypes.c_int.in_dll(self.library, name).value = value

    def latest(self, count):
        """In the order in which they were made."""
        return (Launch * count).in_dll(self.library, "history")[::-1]
