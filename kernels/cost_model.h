// Guessing how long a plan takes, well enough to decide which ones are worth timing.

#ifndef KERNCACHE_KERNELS_COST_MODEL_H_
#define KERNCACHE_KERNELS_COST_MODEL_H_

#include <limits>

#include "kernels/device.h"
#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace kerncache {

// What a family tells the model of one block. Times are in microseconds, and rates are for one
// multiprocessor and one microsecond.
struct BlockCosts {
  double math_rate;  // In m x n x bytes of k.
  int rows_read;     // From shared memory, of A and B together, for each k.
  double gather_rate = std::numeric_limits<double>::infinity();  // Elements of B, if not copied.
  double shortest_step = 0.12;
  double store_rate = 8.0e3;  // Results. The default is for stores straight from registers.
};

double EstimateMicroseconds(const Gemm& gemm, const Device& device, const Tiling& tiling);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_COST_MODEL_H_
