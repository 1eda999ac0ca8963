// Dense GEMMs of 16-bit or TF32 operands on sm_90. persistent.cuh says who does what.

#include "kernels/wgmma/persistent.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ WgmmaArguments args) {
  RunPersistent(args, DenseScheduler(), PlainMainloop());
}
