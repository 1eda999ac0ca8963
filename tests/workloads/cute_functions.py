"""Compiles small functions in CuTe DSL, as its libraries do. Those for the host are run too.

It prints one line of JSON, with the `result` and whether it has `traced`.
"""

import argparse
import ast
import json
import os

os.environ.setdefault("CUTE_DSL_ARCH", "sm_90a")

import cutlass
import numpy
from cutlass import cute
from cutlass.base_dsl.ast_preprocessor import DSLPreprocessor
from cutlass.cutlass_dsl import CuTeDSL, CuteExperimentalDSL
from cutlass.memory import smem

FACTOR = int(os.environ.get("FACTOR", "2"))


def offset():
    return int(os.environ.get("OFFSET", "0"))


@cute.jit
def scale(source: cute.Tensor, target: cute.Tensor, more: cutlass.Int32 = 100):
    target[0] = source[0] * FACTOR + offset() + more


@cute.jit
def capacity(source: cute.Tensor, target: cute.Tensor, more: cutlass.Int32):
    target[0] = smem.SmemAllocator.capacity_in_bytes("sm_90")


@cute.jit
def thousand(source: cute.Tensor, target: cute.Tensor, more: cutlass.Int32):
    target[0] = 1000


@CuteExperimentalDSL.jit
def architecture(source: cute.Tensor, target: cute.Tensor, more: cutlass.Int32):
    target[0] = CuteExperimentalDSL._get_dsl().get_arch_enum().major


def compile_scale(sizes_are_equal=False, function=scale):
    first, host = cute.sym_int(), {"memspace": cute.AddressSpace.generic}
    sizes = first, first if sizes_are_equal else cute.sym_int()
    tensors = [cute.runtime.make_fake_compact_tensor(cutlass.Int32, (x,), **host) for x in sizes]
    return cute.compile(function, *tensors, cutlass.Int32(0), options="--enable-tvm-ffi")


def run(function, *more):
    source, target = numpy.array([3], numpy.int32), numpy.zeros(2, numpy.int32)
    try:
        function(source, target, *more)
    except ValueError:
        return "refused"
    return int(target[0])


def plain(equal):
    return run(compile_scale(equal))


def direct(equal):
    source, target = numpy.array([3], numpy.int32), numpy.zeros(2, numpy.int32)
    scale(cute.runtime.from_dlpack(source), cute.runtime.from_dlpack(target), cutlass.Int32(100))
    return int(target[0])


def quack(equal):
    from quack.cache import jit_cache

    return run(jit_cache(lambda: compile_scale(equal))(), 100)


def quack_with_default(equal):
    from quack.cache import jit_cache

    return run(jit_cache(lambda: compile_scale(equal))())


def through_quack(function):
    from quack.cache import jit_cache

    return run(jit_cache(lambda: compile_scale(function=function))(), 0)


def patched_constant(equal):
    smem.SMEM_CAPACITY_MAP = {"sm_90": FACTOR}
    return through_quack(capacity)


def patched_rewriter(equal):
    def visit(self, node):
        return ast.copy_location(ast.Constant(FACTOR), node) if node.value == 1000 else node

    DSLPreprocessor.visit_Constant = visit
    return through_quack(thousand)


def experimental(equal):
    return through_quack(architecture)


def flashinfer(equal):
    os.environ["FLASHINFER_CUDA_ARCH_LIST"] = "9.0a"
    from flashinfer.jit.cute_dsl_core import build_and_load_cute_dsl_kernel

    return run(build_and_load_cute_dsl_kernel("demo", "scale", lambda: compile_scale(equal)), 100)


def main():
    usual = plain, direct, quack, quack_with_default, flashinfer
    jobs = {job.__name__: job for job in (*usual, patched_constant, patched_rewriter, experimental)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--equal", action="store_true", help="asks for tensors of one size")
    args = parser.parse_args()
    result = jobs[args.job](args.equal)
    print(
        json.dumps({"result": result, "traced": bool(getattr(CuTeDSL._get_dsl(), "funcBody", 0))})
    )


if __name__ == "__main__":
    main()
