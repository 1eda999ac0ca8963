"""Compiles a traced frame's backward along with its forward, so that both are stored at once.

Torch compiles backward when it first runs, and stores the graph only then. A backward may never
run. And until it has, nobody could wait for the frame, since its maker may need them in a
collective.

The job still goes through torch's own late compile, which finds the work done.
"""

import copy
import dataclasses
import functools
import inspect
from typing import Any

import torch

from kerncache._hooks.wrapping import Function
from kerncache._report import log
from kerncache._session import context
from kerncache._tools.torch import internals
from kerncache._tools.torch.frames.trace import Trace
from kerncache._tools.torch.graphs import aot
from kerncache._tools.torch.graphs.lookup import GraphLookup
from kerncache._tools.torch.internals import EARLY_BACKWARD

_signature = functools.cache(inspect.signature)


def is_compiled_early() -> bool:
    return not EARLY_BACKWARD.lacks() and EARLY_BACKWARD.fits()


@EARLY_BACKWARD.wraps("_aot_stage2c_make_autograd_function", may_raise=True)
def _make_function(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    arguments = _signature(original).bind(*args, **kwargs).arguments
    trace = context.get(Trace)
    if trace and trace.latest_lookup and not trace.obstacle and arguments["try_save_cache_entry"]:
        try:
            arguments |= _compile_and_save(arguments, trace.latest_lookup)
        except Exception:  # If the job needs this backward, it will meet the error then.
            log.debug("compiling a backward early", exc_info=True)
    return original(**arguments)


def _compile_and_save(arguments: dict[str, Any], lookup: GraphLookup) -> dict[str, Any]:
    """Returns the arguments that have changed."""
    config, metadata = arguments["aot_config"], arguments["fw_metadata"]
    pending, save = arguments["lazy_backward_info"], arguments["try_save_cache_entry"]
    compiler = arguments.get("bw_compiler") or config.bw_compiler  # An argument in newer releases.

    with internals.fake_tensor.unset_fake_temporarily():  # Compiling and saving each change theirs.
        to_compile, to_save = (copy.deepcopy(pending.bw_module) for _ in range(2))
    with (
        torch.no_grad(),
        internals.C._DisableAutocast(),
        internals.autograd_logging.track_graph_compiling(config, "backward"),
    ):
        compiled = compiler(to_compile, pending.placeholder_list)
    save(compiled, to_save, metadata, config)
    donated = copy.copy(metadata.bw_donated_idxs)

    def compile_late(*args: Any) -> Any:
        # A job that keeps its autograd graph needs a backward that overwrites no saved tensor.
        is_suitable = (metadata.bw_donated_idxs or []) == (donated or [])
        return compiled if is_suitable else compiler(*args)

    def save_late(backward: Function, *args: Any) -> None:
        if backward is not compiled:
            aot.expect_save(lookup)
            save(backward, *args)

    if "bw_compiler" in arguments:
        return {"try_save_cache_entry": save_late, "bw_compiler": compile_late}
    config = dataclasses.replace(config, bw_compiler=compile_late)
    return {"try_save_cache_entry": save_late, "aot_config": config}
