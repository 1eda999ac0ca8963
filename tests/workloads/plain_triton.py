"""A user of Triton alone. It compiles for a GPU without needing one, and never imports torch."""

import argparse
import hashlib
import json
import os
import sys
import time

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.build import compile_module_from_src

MODULE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", "built by cc"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&definition); }
"""


@triton.jit
def double(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 1)
    offsets = tl.arange(0, BLOCK)
    tl.store(x + offsets, tl.load(x + offsets) * 2)


def compile_double(block=64, dtype="fp32", arch=90, source_class=triton.compiler.ASTSource):
    """Returns a digest of the cubin."""
    source = source_class(double, {"x": f"*{dtype}", "BLOCK": "constexpr"}, {"BLOCK": block})
    kernel = triton.compile(source, target=GPUTarget("cuda", arch, 32))
    return hashlib.sha256(kernel.asm["cubin"]).hexdigest()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", type=int, default=90)
    parser.add_argument("--dtype", default="fp32")
    parser.add_argument("--block", type=int, default=64, help="1 does not compile")
    parser.add_argument("--stall", help="while this file exists, stall in the middle of compiling")
    parser.add_argument("--stock-redis", action="store_true", help="use Triton's Redis backend")
    args = parser.parse_args()

    def stall():
        print("stalling", file=sys.stderr, flush=True)
        while os.path.exists(args.stall):
            time.sleep(0.05)

    class Source(triton.compiler.ASTSource):
        def make_ir(self, *arguments):
            if args.stall:
                stall()
            return super().make_ir(*arguments)

    if args.stock_redis:
        triton.knobs.cache.redis = triton.knobs.redis  # Where the backend looks for its settings.
    try:
        cubin = compile_double(args.block, args.dtype, args.arch, Source)
    except triton.CompilationError:
        print("failed", file=sys.stderr, flush=True)
        if args.stall:
            args.stall += ".after"
            stall()
        print(json.dumps({"cubin": None}))
        return
    assert compile_module_from_src(MODULE, "launcher").__doc__ == "built by cc"
    assert "torch" not in sys.modules
    print(json.dumps({"cubin": cubin}))


if __name__ == "__main__":
    main()
