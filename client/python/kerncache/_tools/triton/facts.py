"""What a user's Triton kernel depends on.

Triton's key has the kernel's source and the globals that it names directly and that are constexpr.
It leaves out attributes of modules and classes, other globals, and the defaults of its callees.
"""

from typing import Any

from kerncache._dependencies.fingerprint import PARTS_BY_CLASS, NeverRun
from kerncache._dependencies.origin import is_users
from kerncache._dependencies.patches import Patch, Patches, Rules
from kerncache._hooks import imports

_RULES = Rules("triton", compiling=("triton.backends", "triton.compiler", "triton.language"))
_patches = Patches(_RULES, is_late=imports.was_imported_unseen("triton"))
imports.around_imports("triton", _patches.own_changes)


def patches() -> list[Patch]:
    """What the job has changed in Triton."""
    return _patches.find()


def is_generated(kernel: Any) -> bool:
    """Inductor writes all that a kernel reads into its source."""
    return not is_users(kernel.__module__)


def kernel_behind(value: Any) -> int | None:
    """The id of the JITFunction that a value is, or that it wraps in tuners and heuristics."""
    while type(value).__module__ == "triton.runtime.autotuner" and hasattr(value, "fn"):
        value = value.fn
    is_kernel = (type(value).__module__, type(value).__name__) == (
        "triton.runtime.jit",
        "JITFunction",
    )
    return id(value) if is_kernel else None


def _kernel_parts(kernel: Any) -> object:
    if is_generated(kernel):  # Or it is one of Triton's own functions.
        return [kernel.__module__, kernel.__name__]
    options = ("noinline", "debug", "do_not_specialize", "do_not_specialize_on_alignment")
    return [kernel.src, NeverRun(kernel.fn), [getattr(kernel, name, None) for name in options]]


def _tuner_parts(tuner: Any) -> object:
    hooks = [getattr(tuner, name, None) for name in ("early_config_prune", "perf_model")]
    buffers = [tuner.reset_to_zero, tuner.restore_value]
    return [tuner.fn, tuner.configs, tuner.keys, tuner.configs_top_k, buffers, NeverRun(hooks)]


PARTS_BY_CLASS.update(
    {
        "triton.runtime.jit.JITCallable": _kernel_parts,
        "triton.runtime.jit.JITFunction": _kernel_parts,  # Triton 3.4 has no JITCallable.
        "triton.runtime.autotuner.Autotuner": _tuner_parts,
        "triton.runtime.autotuner.Heuristics": lambda self: [self.fn, NeverRun(self.values)],
        "triton.runtime.autotuner.Config": vars,
        "triton.language.core.constexpr": lambda constant: constant.value,
    }
)
