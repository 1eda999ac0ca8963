// The parameters of the fused kernel, and of those that check it. Both NVRTC and the host's
// compiler read this file.

#ifndef KERNCACHE_KERNELS_FUSED_ARGUMENTS_H_
#define KERNCACHE_KERNELS_FUSED_ARGUMENTS_H_

#include "kernels/wgmma/arguments.h"

namespace kerncache::cuda {

inline constexpr int kMaxLoads = 3, kMaxStores = 3;

struct FusedArguments {
  WgmmaArguments wgmma;  // It has the map of the first output.
  TensorMap more_outputs[kMaxStores - 1];
  Address inputs[kMaxLoads];
  // Floats, with a row of n for each warp's share of each row of tiles.
  Address partial_sums;
  int unused[8];
};

struct UnfusedArguments {
  Address inputs[kMaxLoads];
  Address outputs[kMaxStores];
  Address column_sums;  // Floats, which it adds to.
  Address reference, flag;
  int m, n;
  float tolerance;
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_FUSED_ARGUMENTS_H_
