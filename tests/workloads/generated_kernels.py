"""Has Inductor's subprocesses compile kernels like its own, for a GPU that need not be there."""

import functools
import json
import threading
from unittest import mock

from torch._inductor.codecache import _load_triton_kernel_from_source
from torch._inductor.compile_worker.subproc_pool import SubprocPool
from torch._inductor.runtime.compile_tasks import _worker_compile_triton

SOURCE = """
import triton
import triton.language as tl
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType

@triton_heuristics.cached_autotune(
    size_hints={"x": 1 << 20},
    configs=[triton.Config({"XBLOCK": block}, num_warps=4, num_stages=1) for block in BLOCKS],
    triton_meta={
        "signature": {"x": "*fp32", "xnumel": "i32", "XBLOCK": "constexpr"},
        "device": DeviceProperties("cuda", 0, 132, 90, 9, 65536, 2048, warp_size=32),
        "constants": {},
        "configs": [{}],
    },
    heuristic_type=HeuristicType.POINTWISE,
    filename=__file__,
    inductor_meta={"kernel_name": "kernel", "grid_type": "Grid1D"},
)
@triton.jit
def kernel(x, xnumel, XBLOCK: tl.constexpr):
    tl.static_assert(XBLOCK > 1)
    offsets = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    values = tl.load(x + offsets, offsets < xnumel)
    tl.store(x + offsets, tl.exp(values) / tl.sum(values), offsets < xnumel)
"""


def compile_kernel(blocks):
    """Returns each config's block and hash, and how many threads have compiled them."""
    source = SOURCE.replace("BLOCKS", repr(blocks))
    load, threads = functools.partial(_load_triton_kernel_from_source, "kernel", source), set()

    def set_driver():
        threads.add(threading.get_ident())

    with mock.patch("torch._inductor.runtime.triton_helpers.set_driver_to_gpu", set_driver):
        kernel, _ = _worker_compile_triton(load, {}, {})
    results = [(each.config.kwargs["XBLOCK"], each.kernel.hash) for each in kernel.compile_results]
    return results, len(threads)


def main():
    import generated_kernels  # Under this name the subprocess can find the function.

    pool = SubprocPool(1)
    results, threads = pool.submit(generated_kernels.compile_kernel, [1024, 64, 256]).result()
    failure = pool.submit(generated_kernels.compile_kernel, [32, 1]).exception()
    pool.shutdown()
    print(json.dumps({"results": results, "threads": threads, "failure": str(failure)}))


if __name__ == "__main__":
    main()
