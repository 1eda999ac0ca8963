"""Facts about this process that decide whether another's artifacts suit it.

Each function returns fields for a config hash. None of them imports torch: a process that has not
done so itself has no rank from it, and no use for its version.
"""

import functools
import hashlib
import importlib.machinery
import os
import platform
import shlex
import shutil
import subprocess
import sys
from typing import Any

_VECTOR_EXTENSIONS = ("avx", "amx", "asimd", "sve")


def rank() -> int:
    group = _process_group()
    return int(group.get_rank()) if group else launcher_setting("RANK", 0)


def world_size() -> int:
    group = _process_group()
    return int(group.get_world_size()) if group else launcher_setting("WORLD_SIZE", 1)


def launcher_setting(variable: str, default: int) -> int:
    """Some launchers write -1 for a job that is not distributed."""
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else default


def active_cuda() -> Any:
    """Returns torch.cuda if this process has begun to use a GPU, else None."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def libc() -> dict[str, str]:
    return {"libc": platform.libc_ver()[1]}


def python() -> dict[str, str]:
    abi = importlib.machinery.EXTENSION_SUFFIXES[0].removesuffix(".so").lstrip(".")
    return {"python": f"{platform.python_version()} {abi}", **libc()}


def torch_build() -> dict[str, str]:
    version = sys.modules["torch"].version
    return {
        "torch": f"{version.__version__} {version.git_version[:12]}",
        "cuda": version.cuda or version.hip or "",
        **python(),
        **triton_build(),
    }


@functools.cache
def triton_build() -> dict[str, str]:
    try:
        import triton
    except ImportError:
        return {"triton": ""}
    return {"triton": triton.__version__}


def compiler(command: str) -> dict[str, str]:
    return {"compiler": _output(*shlex.split(command), "--version").partition("\n")[0]}


def vector_extensions() -> dict[str, str]:
    return {"cpu": " ".join(flag for flag in _cpu_flags() if flag.startswith(_VECTOR_EXTENSIONS))}


def instruction_set() -> dict[str, str]:
    """All that `-march=native` may use, and any limit that torch has been given."""
    return {
        **vector_extensions(),
        "cpu_flags": hashlib.sha256(" ".join(_cpu_flags()).encode()).hexdigest()[:12],
        "cpu_capability": os.environ.get("ATEN_CPU_CAPABILITY", ""),
    }


def gpu() -> dict[str, str]:
    """The model of the GPUs that torch sees, and which one is in use only if they differ."""
    cuda = sys.modules["torch"].cuda
    if not cuda.is_available():
        return {"gpu": ""}
    devices = [cuda.get_device_properties(index) for index in range(cuda.device_count())]
    models = [f"{device.name} ({device.multi_processor_count} SMs)" for device in devices]
    if len(set(models)) == 1:
        return {"gpu": models[0]}
    return {"gpu": f"number {cuda.current_device()} of {', '.join(models)}"}


def installed_gpus() -> dict[str, str]:
    """The models in this machine, found without starting CUDA."""
    names = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()
    return {"gpu": ",".join(sorted(set(names)))}


def _process_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    active = distributed and distributed.is_available() and distributed.is_initialized()
    return distributed if active else None


@functools.cache
def _cpu_flags() -> list[str]:
    with open("/proc/cpuinfo") as file:  # The kernel takes its time over each further CPU.
        for line in file:
            if line.startswith(("flags", "Features")):
                return sorted(line.partition(":")[2].split())
    return []


@functools.cache
def _output(*command: str) -> str:
    """Returns what a command prints, or "" if it is absent or fails."""
    if not shutil.which(command[0]):
        return ""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=30, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
