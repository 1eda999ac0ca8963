// The mma kernel's one parameter. Both NVRTC and the host's compiler read this file.

#ifndef KERNCACHE_KERNELS_MMA_ARGUMENTS_H_
#define KERNCACHE_KERNELS_MMA_ARGUMENTS_H_

#include "kernels/cuda/arguments.h"

namespace kerncache::cuda {

struct MmaArguments {
  Matrix a, b;
  ConvGeometry conv;
  Output output;
  Schedule schedule;
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_MMA_ARGUMENTS_H_
