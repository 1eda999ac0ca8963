"""Jobs that compile kernels as serving engines do, for sm_90a, and know nothing of any cache.

Nothing is launched. Each job prints one line of JSON: the `seconds` from its imports to its
kernels, a digest of each of its `objects`, the seconds of `digesting` those, and the `compilers`
that it ran.
"""

import argparse
import gc
import hashlib
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("CUTE_DSL_ARCH", "sm_90a")
compilers = []


def note_compilers():
    """An audit hook would slow every call of `id` in the code that is timed."""

    def start(self, args, *more, **options):
        if not {"--version", "--dryrun", "-E"} & set(args):
            name = os.path.basename(args[0])
            compilers.extend([name] if name in ("nvcc", "ninja", "g++", "c++", "gcc", "cc") else [])
        original(self, args, *more, **options)

    original, subprocess.Popen.__init__ = subprocess.Popen.__init__, start


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def exported(function):
    """A function that a library has loaded from its own directory cannot be exported again."""
    from cutlass.cutlass_dsl import CuTeDSL

    if getattr(CuTeDSL._get_dsl(), "funcBody", None) and "tracing" not in compilers:
        compilers.append("tracing")
    if not hasattr(function, "export_to_c"):
        return None
    with tempfile.NamedTemporaryFile(suffix=".o") as file:
        function.export_to_c(file.name, function_name="func")
        return digest(file.read())


def flash_attention(options):
    os.environ.setdefault("FLASH_ATTENTION_ARCH", "sm_90")
    os.environ.setdefault("FLASH_ATTENTION_NUM_SMS", "132")
    import torch
    from torch._subclasses import FakeTensorMode

    interface = importlib.import_module(f"{options.get('copy', 'flash_attn.cute')}.interface")
    with FakeTensorMode():
        shape = 1, options.get("length", 256), 2, options.get("head", 64)
        q, k, v = (torch.empty(shape, dtype=torch.bfloat16, device="cuda") for _ in range(3))
        causal = options.get("causal", True)
        yield
        out, lse, *_ = interface._flash_attn_fwd(q, k, v, causal=causal, return_lse=True)
        if options.get("backward", True):
            interface._flash_attn_bwd(q, k, v, out, torch.empty_like(out), lse, causal=causal)
    yield
    caches = (getattr(each, "compile_cache", None) for each in vars(interface).values())
    yield [exported(kernel) for each in caches if each for kernel in each.cache.values()]


def quack(options):
    import cutlass
    from quack.gemm import _compile_gemm
    from quack.rounding import RoundingMode

    half, tile = cutlass.BFloat16, (128, options.get("tile", 128))
    arguments = dict.fromkeys(inspect.getfullargspec(_compile_gemm.__wrapped__).args[:29], False)
    arguments |= dict.fromkeys(["c_dtype", "c_major", "rowvec_dtype", "colvec_dtype", "num_warps"])
    arguments |= dict.fromkeys(["colvec_ndim", "alpha_mode", "beta_mode", "sr_seed_mode"], 0)
    arguments |= {"a_dtype": half, "b_dtype": half, "d_dtype": half, "concat_layout": ()}
    arguments |= {"a_major": "k", "b_major": "k", "d_major": "n", "persistent": True}
    arguments |= {"tile_shape_mn": tile, "cluster_shape_mnk": (1, 1, 1)}
    arguments |= {"device_capacity": (options.get("major", 9), 0), "rounding_mode": RoundingMode.RN}
    yield
    kernel = _compile_gemm(**arguments)
    yield
    yield [exported(kernel)]


def quack_softmax(options):
    import cutlass
    from quack.softmax import Softmax

    yield
    kernel = Softmax.compile(cutlass.BFloat16, cutlass.BFloat16, options.get("columns", 4096))
    yield
    yield [exported(kernel)]


def machine_code(path):
    """nvcc puts its temporary names into symbols and line tables, so these are left out."""
    from kerncache._tools.machine_code import comparable

    return digest(json.dumps(comparable({"": Path(path).read_bytes()}).parts).encode())


def tilelang(options):
    import tilelang
    import tilelang.language as T

    size, block = 1024, options.get("block", 128)

    def gemm():
        @T.prim_func
        def gemm(
            a: T.Tensor((size, size), "float16"),
            b: T.Tensor((size, size), "float16"),
            c: T.Tensor((size, size), "float16"),
        ):
            with T.Kernel(size // block, size // block, threads=128) as (x, y):
                a_tile = T.alloc_shared((block, 32), "float16")
                b_tile = T.alloc_shared((32, block), "float16")
                sums = T.alloc_fragment((block, block), "float32")
                T.clear(sums)
                for k in T.Pipelined(size // 32, num_stages=3):
                    T.copy(a[y * block, k * 32], a_tile)
                    T.copy(b[k * 32, x * block], b_tile)
                    T.gemm(a_tile, b_tile, sums)
                T.copy(sums, c[y * block, x * block])

        return gemm

    yield
    target = {"kind": "cuda", "arch": options.get("arch", "sm_90a")}
    kernel = tilelang.compile(gemm(), target=target, compile_flags=options.get("flags"))
    yield
    cubins = (x for path in Path.home().rglob("executable.so") for x in cubins_in(path))
    yield [digest(kernel.get_kernel_source().encode()), *map(machine_code, cubins)]


def cubins_in(library):
    """Yields a file for each."""
    content = library.read_bytes()
    for match in re.finditer(rb"\x7fELF\x02\x01\x01.{11}\xbe\0", content, re.DOTALL):
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content[match.start() :])
            yield file.name


def sglang(options):
    import torch
    import tvm_ffi  # noqa: F401 (SGLang would import it while it is timed)

    torch.cuda.get_device_capability = lambda *device: tuple(options.get("capability", (9, 0)))
    from sglang.kernels.ops.activation import bias_gelu
    from sglang.kernels.ops.elementwise import add_constant
    from sglang.kernels.ops.quantization import per_token_quant_fp8

    yield
    add_constant._jit_add_constant_module(options.get("constant", 3))
    if options.get("all", True):
        bias_gelu._jit_bias_gelu_tanh_module(torch.bfloat16)
        per_token_quant_fp8._jit_per_token_quant_fp8_module(torch.bfloat16)
    yield
    yield [machine_code(path) for path in sorted(Path(os.environ["HOME"]).rglob("deps-*/*.so"))]


JOBS = {job.__name__: job for job in (flash_attention, quack, quack_softmax, tilelang, sglang)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("options", nargs="?", type=json.loads, default={}, help="as JSON")
    args = parser.parse_args()
    steps = JOBS[args.job](args.options)
    next(steps)
    for place, value in args.options.get("assign", {}).items():
        module, _, name = place.rpartition(".")
        setattr(sys.modules[module], name, value)
    if args.options.get("wait"):
        print("ready", flush=True)
        sys.stdin.readline()
    gc.collect()  # Else the full collection that the imports have made due may come at any time.
    note_compilers()
    started = time.perf_counter()
    next(steps)
    ended = time.perf_counter()
    report = {"seconds": ended - started, "objects": next(steps), "compilers": compilers}
    print(json.dumps(report | {"digesting": time.perf_counter() - ended}))


if __name__ == "__main__":
    main()
