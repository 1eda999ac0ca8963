// Grouped GEMMs on sm_90, as in a mixture of experts. kernels/wgmma/persistent.cuh says who does
// what. Before that, each block reads the groups' offsets, so the host never has to.

#if GROUPS_OF_M
#include "kernels/grouped/groups_of_m.cuh"
#else
#include "kernels/grouped/groups_of_k.cuh"
#endif
#if SCALED
#include "kernels/fp8/mainloop.cuh"
#endif
#include "kernels/wgmma/persistent.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    multiply(const __grid_constant__ GroupedArguments args) {
#if SCALED
  const Fp8Mainloop mainloop(args.dense);
#else
  const PlainMainloop mainloop;
#endif
  RunPersistent(args.dense.wgmma, GroupScheduler(args), mainloop);
}
