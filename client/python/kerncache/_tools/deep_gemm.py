"""Sends the compiles of DeepGEMM's kernels through `kerncache cc`.

Its C++ runs nvcc, and reads from a variable which one, when it first needs a kernel.
"""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from kerncache._hashing import config_hash
from kerncache._hooks.imports import when_imported
from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Hook
from kerncache._report import warn_on_error
from kerncache._session import refresh
from kerncache._tools import compiler_wrapper

_VARIABLE = "DG_JIT_NVCC_COMPILER"
_SCRIPT = "kerncache-nvcc-launcher"
# vLLM has a copy of its own.
_MODULES = ("deep_gemm", "vllm.third_party.deep_gemm")


class _CompilerVariable(Hook):
    def find_problem(self) -> str:
        """Releases before 2.0 compile from Python, and have another variable."""
        folders = [Path(sys.modules[name].__path__[0]) for name in _MODULES if name in sys.modules]
        is_compiled = all(any(each.glob("*.so")) for each in folders)
        return "" if is_compiled or "deep_gemm_cpp" in sys.modules else "it has no C++ module"


hook = _CompilerVariable("DeepGEMM's kernels", package="deep_gemm")


@warn_on_error("caching DeepGEMM's kernels")
def _attach() -> None:
    chosen = os.environ.get(_VARIABLE) or os.environ.get("DJ_JIT_NVCC_COMPILER")
    if not hook.fits() or (chosen and not compiler_wrapper.is_bare(shlex.quote(chosen))):
        return
    if not (chosen and Path(chosen).name == _SCRIPT):  # As the parent of this process has set it.
        nvcc = os.path.abspath(chosen) if chosen else _default_nvcc()
        if not (compiler_wrapper.command() and os.access(nvcc, os.X_OK)):
            return
        os.environ[_VARIABLE] = str(_write_script(nvcc))
    _refresh()


@warn_on_error("refreshing DeepGEMM's kernels")
def _refresh() -> None:
    for kernel in _local_kernels() if refresh.since() else ():
        # A use touches the directory's mark, and not its files.
        if refresh.is_outdated(kernel / "kernel.cubin"):
            refresh.discard(kernel)


def _default_nvcc() -> str:
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return os.path.abspath(f"{home}/bin/nvcc")
    return os.path.abspath(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc")


def _write_script(nvcc: str) -> Path:
    """The variable must name one executable. DeepGEMM passes its path to a shell, unquoted."""
    # DeepGEMM writes all that it compiles.
    text = f"#!/bin/sh\n{compiler_wrapper.script([os.sep], nvcc)}\n"
    # Not TMPDIR first: it may be cleared, or end with a process whose children still compile.
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = Path(cache, "kerncache/launchers", config_hash(text)[:16])
    try:
        return _write_executable(directory, text)
    except OSError:
        return _write_executable(Path(tempfile.mkdtemp(prefix="kerncache-")), text)


def _write_executable(directory: Path, text: str) -> Path:
    script = directory.absolute() / _SCRIPT
    if shlex.quote(str(script)) != str(script):
        raise OSError(f"{script} needs quoting")
    if not script.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as draft:
            draft.write(text)
        os.chmod(draft.name, 0o700)
        os.replace(draft.name, script)
    if not os.access(script, os.X_OK):
        raise OSError(f"{script} may not be run")
    return script


def _local_kernels() -> list[Path]:
    """Of a list of directories, only the first is written."""
    chosen = os.environ.get("DG_JIT_CACHE_DIR") or os.environ.get("DJ_JIT_CACHE_DIR")
    roots = [chosen.partition(":")[0]] if chosen else ["~/.deep_gemm", "~/.dj"]
    if not chosen and "vllm" in sys.modules:  # It may choose its own after the import.
        roots.append(f"{Module('vllm.envs').VLLM_CACHE_ROOT}/deep_gemm")
    return [kernel for root in roots for kernel in Path(root).expanduser().glob("cache/*")]


for _module in _MODULES:
    when_imported(_module, _attach)
# SGLang chooses the directory here, after the import.
when_imported("sglang.srt.layers.deep_gemm_wrapper.compile_utils", _refresh)
