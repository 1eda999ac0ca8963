// The FP8 kernel's one parameter. Both NVRTC and the host's compiler read this file.

#ifndef KERNCACHE_KERNELS_FP8_ARGUMENTS_H_
#define KERNCACHE_KERNELS_FP8_ARGUMENTS_H_

#include "kernels/wgmma/arguments.h"

namespace kerncache::cuda {

// Floats. A stride is 0 along a dimension that has only one.
struct OperandScales {
  Address data;
  int row_stride, k_stride, batch_stride;
  int unused;
};

struct Fp8Arguments {
  WgmmaArguments wgmma;
  OperandScales a, b;
  int scales_offset;  // Of the first stage's, in shared memory.
  int unused[3];
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_FP8_ARGUMENTS_H_
