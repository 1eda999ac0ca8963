"""Serves the frames that Dynamo has traced, where it can prove that tracing would give the same.

`frames.py` has the main path. At a miss, `trace.py` notes what Dynamo does, and `stored.py` turns
that into a value. At a hit, `proof.py` checks it, and `result.py` installs it.
"""

import os

from kerncache._hooks.wrapping import Hook
from kerncache._report import warn_once
from kerncache._tools.torch.internals import torch_is_before


def _hooks() -> tuple[Hook, ...]:
    setting = os.environ.get("KERNCACHE_SKIP_TRACING", "")
    if setting in ("", "0"):
        return ()
    if setting not in ("1", "check"):
        warn_once("tracing", f"ignoring KERNCACHE_SKIP_TRACING={setting!r}: use 0, 1 or check")
        return ()
    if torch_is_before(2, 11):
        warn_once("tracing", "not skipping tracing, which needs torch 2.11 or later")
        return ()
    from kerncache._tools.torch.frames.lookup import hook

    return (hook,)


HOOKS = _hooks()
