"""Lets a backward graph from a cache serve a job that keeps its autograd graph.

Torch compiles backward when it first runs. Unless that run has `retain_graph` or `create_graph`,
the saved tensors are donated: the code may overwrite them. A hit loads backward before the job has
shown which it needs, and torch raises if it then keeps the graph.
"""

import copy
from typing import Any

from kerncache._hooks.wrapping import Function, Hook
from kerncache._report import warn_once
from kerncache._tools.torch.graphs.kinds import AOT
from kerncache._tools.torch.internals import LOAD_AOT_RESULT

hook = Hook("donated buffers")
HOOKS = (hook,)


@hook.wraps(*LOAD_AOT_RESULT)
def _load(original: Function, self: Any, *args: Any, **kwargs: Any) -> Any:
    donated = self.compiled_bw and self.runtime_metadata.bw_donated_idxs
    if not (donated and AOT.enabled()):
        return original(self, *args, **kwargs)
    # Copies, because torch may store this entry again.
    entry = copy.copy(self)
    entry.runtime_metadata = copy.copy(self.runtime_metadata)
    entry.runtime_metadata.bw_donated_idxs = []
    entry.compiled_bw = copy.copy(self.compiled_bw)
    post_compile = entry.compiled_bw.post_compile
    entry.compiled_bw.post_compile = lambda *a, **k: _sparing(post_compile(*a, **k), donated)
    return original(entry, *args, **kwargs)


def _sparing(backward: Function, donated: list[int]) -> Function:
    """Gives backward copies to overwrite, whenever the originals are needed again."""
    import torch
    from torch._prims_common import clone_preserve_strides

    def run(arguments: list[Any]) -> Any:
        if torch._C._autograd._get_current_graph_task_keep_graph():
            warn_once(
                "donation",
                "this job keeps its autograd graph, and the stored backward overwrites its saved"
                " tensors, so they are copied; `kerncache run --refresh` stores one that does not",
            )
            with torch.no_grad():
                for index in donated:
                    arguments[index] = clone_preserve_strides(arguments[index])  # type: ignore[no-untyped-call]
        return backward(arguments)

    disable: Any = torch._dynamo.disable
    spared = disable(run)
    spared._boxed_call = True
    return spared  # type: ignore[no-any-return]
