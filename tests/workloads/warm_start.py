"""Reports the work of a start that a hit does not need, and what a hit must leave behind."""

import contextlib
import gc
import json
import os
import threading

import torch
from kerncache._tools.torch.compiles import compiling
from torch._dynamo.utils import compilation_time_metrics, counters
from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import torch_key
from torch._inductor.runtime.triton_compat import triton_key

KEY = os.environ["API_KEY"]


def function(x):
    x = x @ x
    torch._dynamo.graph_break(msg=KEY)
    return x @ x


@contextlib.contextmanager
def as_on_a_gpu():
    """Inductor asks for its pool as it begins to compile a graph for one."""
    with compiling():
        AsyncCompile.wakeup()
        yield


def main():
    has_gpu, run_by_threads = torch.cuda.is_available(), set()
    threading.setprofile(lambda frame, *event: run_by_threads.add(frame.f_code.co_name))
    compiled, full_collections = torch.compile(function), gc.get_stats()[2]["collections"]
    with contextlib.nullcontext() if has_gpu else as_on_a_gpu():
        compiled(torch.ones(2, 2, device="cuda" if has_gpu else "cpu"))
        full_collections = gc.get_stats()[2]["collections"] - full_collections
    saved = torch.compiler.save_cache_artifacts()[1].artifacts
    report = {
        "work": {
            "traced": "bytecode_tracing" in compilation_time_metrics,
            "started the pool": AsyncCompile.process_pool.cache_info().currsize > 0,
            "loaded Triton's driver meanwhile": "_create_driver" in run_by_threads,
            "hashed torch": "inductor_codecache_torch_key" in compilation_time_metrics,
        },
        "full_collections": full_collections,
        "visible": {
            "keys": [torch_key().hex(), triton_key()],
            "graph_breaks": [KEY in each for each in counters["graph_break"]],
            "artifacts": {kind: sorted(set(keys)) for kind, keys in saved.items()},
        },
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
