"""Makes values of each kind that --check compares, some of which depend on `--factor`."""

import argparse
import ctypes
import json
import os
import tempfile
from pathlib import Path

import torch
from frames import call_eager_kernels
from kerncache import _report
from kerncache._session import Lookup
from torch._inductor.codecache import CppCodeCache
from torch._inductor.custom_graph_pass import CustomGraphPass

# An assertion puts the source's path into the object.
SOURCE = """
#include <factor.h>
extern "C" int factor() { return FACTOR; }
extern "C" const char* path() { return __FILE__; }
"""
FACTOR = 0

# Tracing sees through this operator, and AOTAutograd's key has only its name.
torch.library.define("checked::scale", "(Tensor x) -> Tensor")
torch.library.impl("checked::scale", "CompositeImplicitAutograd", lambda x: x * FACTOR)


class ScaleInPass(CustomGraphPass):
    def __call__(self, graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.div.Tensor):
            node.update_arg(1, 1 / FACTOR)

    def uuid(self):
        return "the same for every factor"


def forget_facts_that_differ(forgotten):
    """Plants a fault: each record loses the very fact that would have noticed a change."""
    find_change = Lookup.find_change

    def forgetful(self, facts):
        forgotten.extend(name for name in facts if find_change(self, {name: facts[name]}))
        return find_change(self, {name: facts[name] for name in facts if name not in forgotten})

    Lookup.find_change = forgetful


def train(size):
    """Has a graph break, a constant, a dynamic size, a written input and a backward."""

    def step(x, weight):
        x.add_(torch.tensor([[1.0, 2.0]] * 9).sum(0))
        torch._dynamo.graph_break()
        return (x @ weight).sin().sum()

    x, weight = torch.ones(size, 2), torch.ones(2, 2, requires_grad=True)
    torch._dynamo.mark_dynamic(x, 0)
    torch.compile(step)(x, weight).backward()


def factor_of_object(factor):
    # A header that is newer than a precompiled one would keep the object from being shared.
    torch._inductor.config.cpp_cache_precompile_headers = False
    with tempfile.TemporaryDirectory() as os.environ["CPATH"]:
        Path(os.environ["CPATH"], "factor.h").write_text(f"#define FACTOR {factor}")
        return ctypes.CDLL(CppCodeCache.load(SOURCE)._name).factor()


def main():
    global FACTOR
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--factor", type=int, default=2)
    parser.add_argument("--forget", action="store_true", help="plant a fault in the records")
    parser.add_argument("--size", type=int, help="also train, beginning with this size")
    args = parser.parse_args()
    FACTOR, forgotten = args.factor, []
    if args.forget:
        forget_facts_that_differ(forgotten)
    call_eager_kernels()
    if args.size:
        train(args.size)
    one = torch.ones(1)
    factors = [torch.compile(lambda x: torch.ops.checked.scale(x))(one).item()]
    with torch._inductor.config.patch(post_grad_custom_post_pass=ScaleInPass()):
        factors.append(torch.compile(lambda x: x / 7)(one).item())
    factors.append(factor_of_object(args.factor))
    report = {"factors": factors, "forgotten": forgotten, "checked": _report.tally.checked}
    print(json.dumps(report | {"calls": torch._dynamo.utils.counters["inductor"]["extern_calls"]}))


if __name__ == "__main__":
    main()
