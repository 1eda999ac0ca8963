// Dense GEMMs of FP8 operands on sm_90. kernels/wgmma/persistent.cuh says who does what, and
// mainloop.cuh what scales add to that.

#include "kernels/fp8/mainloop.cuh"
#include "kernels/wgmma/persistent.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ Fp8Arguments args) {
  RunPersistent(args.wgmma, DenseScheduler(), Fp8Mainloop(args));
}
