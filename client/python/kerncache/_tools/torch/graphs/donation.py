"""Lets a backward graph from a cache serve a job that keeps its autograd graph.

Torch compiles backward when it first runs. Unless that run has `retain_graph` or `create_graph`,
the saved tensors are donated: the code may overwrite them. A hit loads backward before the job has
shown which it needs, and torch raises if it then keeps the graph.
"""

import copy
from typing import Any

import torch

from kerncache._hooks.wrapping import Function
from kerncache._report import warn_once
from kerncache._tools.torch import internals
from kerncache._tools.torch.graphs.kinds import AOT


@internals.DONATION.wraps("wrap_post_compile")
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
    entry.compiled_bw.post_compile = lambda *a, **k: _on_copies(post_compile(*a, **k), donated)
    return original(entry, *args, **kwargs)


def _on_copies(backward: Function, donated: list[int]) -> Function:
    """Gives backward copies to overwrite, whenever the originals are needed again."""

    def run(arguments: list[Any]) -> Any:
        if internals.C._autograd._get_current_graph_task_keep_graph():
            warn_once(
                "donation",
                "this job keeps its autograd graph, and the stored backward overwrites its saved"
                " tensors, so they are copied; `kerncache run --refresh` stores one that does not",
            )
            with torch.no_grad():
                for index in donated:
                    arguments[index] = internals.prims_common.clone_preserve_strides(
                        arguments[index]
                    )
        return backward(arguments)

    wrapped = internals.decorators.disable(run)
    wrapped._boxed_call = True
    return wrapped  # type: ignore[no-any-return]
