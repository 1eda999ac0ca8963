// Writing launch plans.

#ifndef KERNCACHE_KERNELS_PLAN_H_
#define KERNCACHE_KERNELS_PLAN_H_

#include <vector>

#include "kerncache/v1/tuner.pb.h"
#include "kernels/device.h"
#include "kernels/gemm.h"
#include "kernels/kernel.h"
#include "kernels/tiling.h"

namespace kerncache {

// A plan that lacks only its cubins.
struct Draft {
  v1::Plan plan;
  std::vector<Kernel> kernels;  // One for each step.
};

Draft DraftPlan(const Gemm& gemm, const Device& device, const Tiling& tiling);

// For a problem with nothing to multiply.
Draft DraftTrivialPlan(const Gemm& gemm, const Device& device);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_PLAN_H_
