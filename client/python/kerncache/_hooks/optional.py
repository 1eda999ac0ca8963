"""Hooks for a module that only some releases of a package have, and that only some jobs import."""

import importlib.util
import sys
from collections.abc import Sequence

from kerncache._hooks.names import Module
from kerncache._hooks.wrapping import Hook


def optional_hook(name: str, module: Module, wraps: list[str], uses: Sequence[str] = ()) -> Hook:
    def lacks() -> str:
        try:
            if module.module_name in sys.modules or importlib.util.find_spec(module.module_name):
                return ""
        except ImportError:  # Of a package above it.
            pass
        return f"a release with {module.module_name}"

    return Hook(name, {module: wraps}, {module: uses}, once=module, lacks=lacks)
