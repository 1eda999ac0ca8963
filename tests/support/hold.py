"""A kernel that holds some multiprocessors. Needs nvcc."""

import contextlib
import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import torch

# Only one block polls the host's memory. If all did, they would saturate PCIe, and each kernel
# beside them, cuBLAS's too, could end only once in 33 microseconds.
HOLD = """
extern "C" __global__ void hold(volatile int* flag, volatile int* copy,
                                unsigned long long nanoseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  while (threadIdx.x == 0 && !*copy) {
    if (blockIdx.x == 0) *copy = *flag;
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
        self.copy = self.flag.cuda()  # Also makes the context current.
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "hold.cu").write_text(HOLD)
            subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "hold.cu"], cwd=directory, check=True)
            cubin = Path(directory, "hold.cubin").read_bytes()
        assert self.cuda.cuModuleLoadData(ctypes.byref(module), cubin) == 0
        assert self.cuda.cuModuleGetFunction(ctypes.byref(self.function), module, b"hold") == 0
        assert self.cuda.cuFuncSetAttribute(self.function, 8, 100_000) == 0

    @contextlib.contextmanager
    def __call__(self, blocks, seconds=2):
        self.flag[0] = 0
        self.copy.zero_()
        torch.cuda.synchronize()
        numbers = self.flag.data_ptr(), self.copy.data_ptr(), int(seconds * 1e9)
        values = list(map(ctypes.c_uint64, numbers))
        pointers = (ctypes.c_void_p * 3)(*map(ctypes.addressof, values))
        shape = blocks, 1, 1, 512, 1, 1, 100_000, ctypes.c_void_p(self.stream.cuda_stream)
        assert self.cuda.cuLaunchKernel(self.function, *shape, pointers, None) == 0
        time.sleep(0.002)
        try:
            yield
        finally:
            self.flag[0] = 1
            torch.cuda.synchronize()
