"""Client of the kerncache daemon, with plug-ins for PyTorch and Triton."""

import importlib
from typing import TYPE_CHECKING

from kerncache._errors import Error
from kerncache._plugins import enable

if TYPE_CHECKING:
    from kerncache._client import Client
    from kerncache._hashing import config_hash
    from kerncache._snapshot import snapshot
    from kerncache._transport import Key

__version__ = "0.1.0"
__all__ = ["Client", "Error", "Key", "config_hash", "enable", "snapshot"]

# Every `import torch` imports this package, so gRPC is loaded only when it is needed.
_MODULES = {
    "Client": "_client",
    "Key": "_transport",
    "config_hash": "_hashing",
    "snapshot": "_snapshot",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'kerncache' has no attribute {name!r}")
        return getattr(importlib.import_module(f"kerncache.{_MODULES[name]}"), name)
