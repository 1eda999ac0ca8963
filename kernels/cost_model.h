// Guessing how long a plan takes, well enough to decide which ones are worth timing.

#ifndef KERNCACHE_KERNELS_COST_MODEL_H_
#define KERNCACHE_KERNELS_COST_MODEL_H_

#include "kernels/device.h"
#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace kerncache {

double EstimateMicroseconds(const Gemm& gemm, const Device& device, const Tiling& tiling);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_COST_MODEL_H_
