"""Runs each module in a directory, compiled and eagerly, and counts the frames that Dynamo traces.

A module defines `f`, and may define `run(f)` and the `OPTIONS` of torch.compile. Each has a forked
process to itself. Inductor calls PyTorch's own kernels, so that no C++ compiler takes any time.
"""

import gc
import importlib
import json
import multiprocessing
import sys
import traceback
from pathlib import Path

import torch
import torch._inductor.compile_fx
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import counters, graph_break_reasons


def call(function):
    result = function(torch.linspace(-2, 2, 8).reshape(2, 4))
    parameters = list(getattr(function, "parameters", list)())
    if not result.requires_grad:
        return [result]
    return [result, *torch.autograd.grad(result.sum(), parameters, allow_unused=True)]


def numbers(tensors):
    return [x for each in tensors if each is not None for x in each.flatten().tolist()]


def run_case(name):
    traced, begin = set(), InstructionTranslator.__init__

    def counting(self, *args, **kwargs):
        begin(self, *args, **kwargs)
        traced.add(str(self.output.dynamo_compile_id))

    InstructionTranslator.__init__ = counting
    # Newer releases keep settings per thread, and another thread has forked this process.
    call_eager_kernels()
    try:
        torch.seed()
        case = importlib.import_module(name)
        run = getattr(case, "run", call)
        compiled = numbers(run(torch.compile(case.f, **getattr(case, "OPTIONS", {}))))
        report = {"compiled": compiled, "eager": numbers(run(case.f))}
    except Exception:
        report = {"error": traceback.format_exc()}
    if session := sys.modules.get("kerncache._session"):
        session.session.accounts.report()  # A pool's process runs no exit handlers.
    counts = {group: +counters[group] for group in ("frames", "stats", "unimplemented")}
    breaks = [[place.lineno for place in each.user_stack] for each in graph_break_reasons]
    counts["graph_breaks"] = [counters["graph_break"].total(), breaks]
    return report | {"traced": len(traced), "counts": counts}


def call_eager_kernels():
    if hasattr(torch._inductor.config, "fallback_by_default"):
        torch._inductor.config.fallback_by_default = True
    else:
        torch._inductor.graph.fallback_node_due_to_unsupported_type = lambda node: isinstance(
            node.target, torch._ops.OpOverload
        )


def load_once():
    """Spares each process the imports and the patterns of a first compile, and uses no cache."""
    importlib.import_module("grpc")
    for name in (
        "_dynamo.backends.distributed",
        "distributed.fsdp",
        "distributed.tensor.experimental",
    ):
        importlib.import_module(f"torch.{name}")
    with torch._inductor.config.patch(fx_graph_cache=False):
        torch.compile(lambda x: x @ x)(torch.ones(2, 2))  # After a backward, none could fork.
    torch._inductor.codecache.torch_key()
    torch._inductor.codecache.CacheBase.get_system()
    torch._dynamo.reset()
    counters.clear()
    gc.freeze()


def main():
    sys.dont_write_bytecode = True
    sys.path.insert(0, sys.argv[1])
    names = sorted(path.stem for path in Path(sys.argv[1]).glob("case_*.py"))
    call_eager_kernels()
    load_once()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(names, pool.map(run_case, names, chunksize=1), strict=True))))


if __name__ == "__main__":
    main()
