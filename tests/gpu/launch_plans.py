"""Launches the plans in the named files on buffers of exactly the required sizes.

This is what compute-sanitizer watches, so it loads no other kernels.
"""

import random
import sys
from ctypes import CDLL, byref, c_int32, c_size_t, c_uint64, c_void_p
from pathlib import Path

from kerncache.gemm import Launcher
from kerncache.v1 import tuner_pb2 as pb

cuda, context = CDLL("libcuda.so.1"), c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
for path in sys.argv[1:]:
    plan = pb.Plan.FromString(Path(path).read_bytes())
    buffers = {}
    for need in plan.requirements:
        address = c_uint64()
        assert cuda.cuMemAlloc_v2(byref(address), c_size_t(need.size)) == 0
        if need.buffer == pb.Plan.OFFSETS:  # Some fall, and some lie outside.
            matmul, groups, rng = plan.problem.matmul, need.size // 4, random.Random(0)
            size = matmul.m if matmul.m_groups else matmul.k
            ends = [int(size * ((i + 1) / groups + rng.uniform(-0.3, 0.3))) for i in range(groups)]
            offsets = (c_int32 * groups)(*ends)
            assert cuda.cuMemcpyHtoD_v2(address, offsets, c_size_t(need.size)) == 0
        elif need.buffer not in (pb.Plan.OUTPUT, pb.Plan.WORKSPACE):
            assert cuda.cuMemsetD8_v2(address, 0x3C, c_size_t(need.size)) == 0
        buffers[pb.Plan.Buffer.Name(need.buffer).lower()] = address.value, need.size
    Launcher(plan).launch(**buffers)
    assert cuda.cuCtxSynchronize() == 0
    print("launched", Path(path).name)
