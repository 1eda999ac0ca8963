"""Launches the plans in the named files on buffers of exactly the required sizes.

This is what compute-sanitizer watches, so it loads no other kernels.
"""

import sys
from ctypes import byref, c_size_t, c_uint64
from pathlib import Path

from kerncache.gemm import Launcher, _driver
from kerncache.v1 import tuner_pb2 as pb

cuda = _driver.library()
_driver.check(cuda.cuCtxSetCurrent(_driver.primary_context(0)))
for path in sys.argv[1:]:
    plan = pb.Plan.FromString(Path(path).read_bytes())
    buffers = {}
    for need in plan.requirements:
        address = c_uint64()
        _driver.check(cuda.cuMemAlloc_v2(byref(address), c_size_t(need.size)))
        if need.buffer < pb.Plan.OUTPUT:
            _driver.check(cuda.cuMemsetD8_v2(address, 0x3C, c_size_t(need.size)))
        buffers[pb.Plan.Buffer.Name(need.buffer).lower()] = address.value, need.size
    Launcher(plan).launch(**buffers)
    _driver.check(cuda.cuCtxSynchronize())
    print("launched", Path(path).name)
