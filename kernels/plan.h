// Writing launch plans.

#ifndef KERNCACHE_KERNELS_PLAN_H_
#define KERNCACHE_KERNELS_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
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

// For the families' steps.

struct Location {
  v1::Plan::Buffer buffer;
  int64_t offset = 0;
};

// A and B are the tiling's, so swapped and packed if it says so. Partial sums go to the workspace.
struct MultiplyBuffers {
  Location a, b, output;
  Location partial_column_sums = {};
};

template <typename Arguments>
void SetArgument(v1::Plan::Step& step, const Arguments& arguments) {
  static_assert(std::has_unique_object_representations_v<Arguments>,
                "padding would leak the daemon's memory into plans");
  step.set_argument(&arguments, sizeof(arguments));
}

v1::Plan::Patch& AddPatch(v1::Plan::Step& step, size_t argument_offset, Location location);

// These leave the addresses at 0.
cuda::Matrix MatrixOf(const Operand& operand);
cuda::Output OutputOf(const Gemm& gemm, bool partial);

// Adds the patches, and any open word, for a cuda::Output.
void PatchOutput(const Gemm& gemm, v1::Plan::Step& step, size_t argument_offset, Location data);

// For a range, adds the open words of a cuda::Schedule, and the open grid.
void OpenSchedule(const Gemm& gemm, const Tiling& tiling, v1::Plan::Step& step,
                  size_t argument_offset);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_PLAN_H_
