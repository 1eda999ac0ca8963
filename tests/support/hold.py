"""A kernel that holds some multiprocessors. Needs nvcc."""

import contextlib
import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import torch

HOLD = """
extern "C" __global__ void hold(volatile int* flag, unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  while (threadIdx.x == 0 && !*flag) {
    __nanosleep(20000);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    if (now - start > nanoseconds) break;
  }
  __syncthreads();
}
"""


class Hold:
    """Stands in for an NCCL kernel that waits for a peer: blocks of 512 threads and 100 KB."""

    def __init__(self):
        self.cuda, self.function = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        self.flag = torch.zeros(1, dtype=torch.int32, device="cpu").pin_memory()
        self.stream, module = torch.cuda.Stream(), ctypes.c_void_p()
        torch.zeros(1, device="cuda")  # Makes the context current.
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "hold.cu").write_text(HOLD)
            subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "hold.cu"], cwd=directory, check=True)
            cubin = Path(directory, "hold.cubin").read_bytes()
        assert self.cuda.cuModuleLoadData(ctypes.byref(module), cubin) == 0
        assert self.cuda.cuModuleGetFunction(ctypes.byref(self.function), module, b"hold") == 0
        assert self.cuda.cuFuncSetAttribute(self.function, 8, 100_000) == 0

    @contextlib.contextmanager
    def __call__(self, blocks, seconds=2):
        torch.cuda.synchronize()
        self.flag[0] = 0
        values = ctypes.c_void_p(self.flag.data_ptr()), ctypes.c_uint64(int(seconds * 1e9))
        pointers = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
        shape = blocks, 1, 1, 512, 1, 1, 100_000, ctypes.c_void_p(self.stream.cuda_stream)
        assert self.cuda.cuLaunchKernel(self.function, *shape, pointers, None) == 0
        time.sleep(0.002)
        try:
            yield
        finally:
            self.flag[0] = 1
            torch.cuda.synchronize()
