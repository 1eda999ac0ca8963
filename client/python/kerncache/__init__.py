"""Client of the kerncache daemon, with plug-ins for PyTorch and Triton."""

import importlib
from typing import TYPE_CHECKING

from kerncache._errors import Error
from kerncache._hooks.registry import enable
from kerncache._version import __version__ as __version__

if TYPE_CHECKING:
    from kerncache._client.api import Client
    from kerncache._client.transport import Key
    from kerncache._hashing import config_hash
    from kerncache._tools.snapshot import snapshot

__all__ = ["Client", "Error", "Key", "config_hash", "enable", "snapshot"]

# Every `import torch` imports this package, so gRPC is loaded only when it is needed.
_MODULES = {
    "Client": "_client.api",
    "Key": "_client.transport",
    "config_hash": "_hashing",
    "snapshot": "_tools.snapshot",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'kerncache' has no attribute {name!r}")
        return getattr(importlib.import_module(f"kerncache.{_MODULES[name]}"), name)
