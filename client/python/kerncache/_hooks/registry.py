"""Switches the cache on, and loads each tool's module when the job imports that tool.

Every Python process of a job runs this as it starts, so it imports almost nothing itself.
"""

import functools
import importlib
import time
from collections.abc import Callable

from kerncache import _settings
from kerncache._client import run
from kerncache._hooks.imports import when_imported

# Importing one of these modules of `_tools` installs its wrappers, around those before it.
MODULES_BY_TRIGGER = {
    "torch.library": "torch.state.operators",
    "torch": "torch.state.patches torch.untraced",
    "torch._inductor": "torch.spans torch.compiles torch.secrets torch.remote_caches"
    " torch.graphs.fx torch.graphs.dtensors torch.graphs.aot torch.graphs.donation"
    " torch.graphs.cacheable torch.autotune.configs torch.autotune.gemms torch.autotune.kernels"
    " torch.cpp.objects torch.cpp.aot_inductor",
    "torch.utils.cpp_extension": "torch.cpp.extensions",
    "triton": "triton.kernels triton.launchers triton.autotune",
    "cache_dit": "cache_dit",
    "magi_compiler": "magi_compiler",
    "vllm": "vllm.passes vllm.models vllm.kernels deep_gemm",
    "deep_gemm": "deep_gemm",
    "cutlass": "cute.lowering cute.tracing",
    # The plug-in for CuTe DSL covers these. They import it, so they must be followed before that.
    "quack": "",
    "flash_attn": "",
    "flashinfer": "flashinfer.modules flashinfer.tuner",
    "tilelang": "tilelang.cubins tilelang.kernels",
    "sglang": "sglang.builds sglang.graphs",
    "helion": "helion",
    "jax": "jax.executables",
}


def enable() -> None:
    """Switches every cache on, in this process and those that it starts.

    Starts the user's own daemon if there is none and no endpoint is set.
    """
    run.begin()
    # Most processes that inherit the switch never compile. The rest find a daemon when they do.
    if not _settings.ENABLE.get():
        from kerncache._client import own_daemon

        _settings.ENABLE.export("1")
        own_daemon.ensure(preload=True)
    if _settings.REFRESH.get() and not _settings.REFRESH_SINCE.get():
        # Workers that inherit this take each other's new values.
        _settings.REFRESH_SINCE.export(repr(time.time()))
    install()


def enable_if_asked() -> None:
    """Called by `import torch`, for installations in which Python ignores kerncache.pth."""
    if _settings.ENABLE.get() or (_settings.GEMMS.get() and not _settings.ENABLE.is_set()):
        enable()


def install() -> None:
    for trigger, modules in MODULES_BY_TRIGGER.items():
        _load_with(trigger, modules)
    # The job may still set this itself.
    frames = "torch.frames.lookup torch.frames.empty_graphs"
    _load_with("torch._inductor", frames, _settings.SKIP_TRACING.get)
    if _settings.GEMMS.get():
        _load_with("torch.cuda", "torch.gemms")


@functools.cache
def _load_with(trigger: str, modules: str, is_wanted: Callable[[], object] = lambda: True) -> None:
    def load() -> None:
        from kerncache._report import warn_on_error

        for module in modules.split() if is_wanted() else ():
            with warn_on_error("loading the plug-ins"):
                importlib.import_module(f"kerncache._tools.{module}")

    when_imported(trigger, load)
