"""A user of Triton alone. It compiles for a GPU without needing one, and never imports torch."""

import argparse
import hashlib
import json
import os
import sys
import time
import types

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.build import compile_module_from_src

MODULE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", "built by cc"};
PyMODINIT_FUNC PyInit_launcher(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "toolkit", VERSION);
  return module;
}
"""

settings = types.ModuleType("settings")
settings.factor = tl.constexpr(2)


@triton.jit
def double(x, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK > 1)
    offsets = tl.arange(0, BLOCK)
    tl.store(x + offsets, tl.load(x + offsets) * settings.factor)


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
    parser.add_argument("--factor", type=int, default=2, help="which Triton's key does not see")
    parser.add_argument("--toolkit", action="store_true", help="build with a toolkit.h")
    args = parser.parse_args()
    settings.factor = tl.constexpr(args.factor)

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
    version = "#include <toolkit.h>" if args.toolkit else "#define VERSION 0"
    launcher = compile_module_from_src(version + MODULE, "launcher")
    assert launcher.__doc__ == "built by cc"
    assert "torch" not in sys.modules
    print(json.dumps({"cubin": cubin, "toolkit": launcher.toolkit}))


if __name__ == "__main__":
    main()
