"""Attaches the cache to PyTorch, Triton and the frameworks on top of them.

Every Python process of a job runs this as it starts, so it loads nothing until a package that it
has hooks for is imported. Each module named below defines HOOKS.
"""

import functools
import importlib
import os
import time
from typing import TYPE_CHECKING

from kerncache._client import run as _run
from kerncache._hooks.imports import when_imported

if TYPE_CHECKING:
    from kerncache._hooks.wrapping import Hook

MODULES_BY_TRIGGER = {
    "torch.library": ("torch.graphs.operators",),
    "torch._inductor": (
        "torch.compiles",
        "torch.local_caches",
        "torch.remote_caches",
        "torch.collectives",
        "torch.graphs.bypasses",
        "torch.graphs.ddp_buckets",
        "torch.graphs.aot",
        "torch.graphs.donation",
        "torch.autotune.gemms",
        "torch.autotune.kernels",
        "torch.cpp.objects",
        "torch.cpp.aot_inductor",
        "torch.frames",
    ),
    "torch.utils.cpp_extension": ("torch.cpp.extensions",),
    "triton": ("triton.kernels", "triton.launchers", "triton.autotune"),
    "cache_dit": ("cache_dit",),
    "magi_compiler": ("magi_compiler",),
    "vllm": ("vllm", "deep_gemm"),
    "deep_gemm": ("deep_gemm",),
    "flashinfer": ("flashinfer",),
    "helion": ("helion",),
    "jax": ("jax",),
}


def enable() -> None:
    """Switches every cache on, in this process and those that it starts.

    Starts the user's own daemon if there is none and no endpoint is set.
    """
    _run.begin()
    # Of the processes that inherit the switch, most never compile. The rest see to it when they do.
    if os.environ.get("KERNCACHE_ENABLE") != "1":
        from kerncache._client import own_daemon

        os.environ["KERNCACHE_ENABLE"] = "1"
        own_daemon.ensure(preload=True)
    if os.environ.get("KERNCACHE_REFRESH") == "1":
        # Workers that inherit this take each other's new values.
        os.environ.setdefault("KERNCACHE_REFRESH_SINCE", repr(time.time()))
    _watch_imports()
    if os.environ.get("KERNCACHE_GEMMS") == "1":
        from kerncache._tools.torch import gemms as _gemms

        _gemms.start_with_cuda()


def enable_if_asked() -> None:
    """Called by `import torch`, for installations in which Python ignores kerncache.pth."""
    if (os.environ.get("KERNCACHE_ENABLE") or os.environ.get("KERNCACHE_GEMMS")) == "1":
        enable()


def load_hooks(trigger: str) -> list["Hook"]:
    modules = [
        importlib.import_module(f"kerncache._tools.{m}") for m in MODULES_BY_TRIGGER[trigger]
    ]
    return [hook for module in modules for hook in module.HOOKS]


@functools.cache
def _watch_imports() -> None:
    for trigger in MODULES_BY_TRIGGER:
        when_imported(trigger, functools.partial(_install, trigger))


def _install(trigger: str) -> None:
    from kerncache._report import warn_on_error

    with warn_on_error("loading the plug-ins"):
        for hook in load_hooks(trigger):
            hook.install()
