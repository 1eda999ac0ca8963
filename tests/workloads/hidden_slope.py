"""Compiles a backward whose slope is kept in torch's C++, where no cache can see it.

So its gradient shows whether it was compiled. Each argument is one of WAYS, and gets a compile with
an empty local directory, unless it is the only one.
"""

import contextlib
import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import triton
from torch._functorch import config as functorch
from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
from torch._inductor import config, utils
from torch._inductor.codecache import FxGraphCache
from torch._inductor.runtime.cache_dir_utils import temporary_cache_dir


@torch.library.custom_op("hidden::times", mutates_args=())
def times(x: torch.Tensor, k: float) -> torch.Tensor:
    return x * k


times.register_fake(lambda x, k: torch.empty_like(x))
torch.manual_seed(int(Path(os.environ["SLOPE_FILE"]).read_text()))
times.register_autograd(lambda ctx, grad: (times(grad, float(torch.initial_seed())), None))


@contextlib.contextmanager
def always_compile():
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        yield


def clear():
    FxGraphCache.clear()
    AOTAutogradCache.clear()
    return contextlib.nullcontext()


WAYS = {
    "plain": contextlib.nullcontext,
    "strict": lambda: functorch.patch(strict_autograd_cache=True),
    "fresh_cache": utils.fresh_cache,
    "fresh_inductor_cache": utils.fresh_inductor_cache,
    "force_disable_caches": lambda: config.patch(force_disable_caches=True),
    "fx_graph_cache": lambda: config.patch(fx_graph_cache=False),
    "fx_graph_remote_cache": lambda: config.patch(fx_graph_remote_cache=False),
    "enable_autograd_cache": lambda: functorch.patch(enable_autograd_cache=False),
    "enable_remote_autograd_cache": lambda: functorch.patch(enable_remote_autograd_cache=False),
    "cache_key_tag": lambda: torch.compiler.config.patch(cache_key_tag="new"),
    "always_compile": always_compile,
    "clear": clear,
}


def gradient():
    torch._dynamo.reset()
    x = torch.ones(4, requires_grad=True)
    torch.compile(lambda t: times(t, 1.0))(x).backward(torch.ones(4))
    return x.grad[0].item()


def main(ways):
    report = {}
    for way in ways:
        with contextlib.ExitStack() as stack:
            if len(ways) > 1:
                directory = stack.enter_context(tempfile.TemporaryDirectory())
                stack.enter_context(temporary_cache_dir(directory))
            stack.enter_context(WAYS[way]())
            report[way] = gradient()
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1:])
