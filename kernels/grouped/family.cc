#include "kernels/grouped/family.h"

#include <cstddef>

#include "common/status.h"
#include "kernels/grouped/arguments.h"

namespace kerncache {

absl::Status GroupedFamily::LayOut(const Gemm& gemm, const Device& device, Tiling& t) const {
  if (t.config.split_k() > 1 || t.config.cluster_k() > 1) {
    return Impossible("a grouped GEMM cannot split k");
  }
  KC_ASSIGN_OR_RETURN(WgmmaExtras extras, ExtrasForScales(gemm, t));
  extras.block_bytes = (gemm.groups->count + 1) * sizeof(cuda::GroupEnd);
  return LayOutWith(extras, gemm, device, t);
}

void GroupedFamily::Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const {
  DefineScaled(gemm, t, source);
  source.Define("GROUPS_OF_M", gemm.grouped(Range::kM));
  source.Include("kernels/grouped/kernel.cu");
}

void GroupedFamily::WriteArguments(const Gemm& gemm, const Tiling& t,
                                   const MultiplyBuffers& buffers, v1::Plan::Step& step) const {
  const auto& layout = std::any_cast<const WgmmaLayout&>(t.layout);
  SetArgument(step, cuda::GroupedArguments{.dense = ScaledArguments(gemm, t, buffers, step),
                                           .groups = gemm.groups->count,
                                           .table_offset = layout.block_extras_offset});
  AddPatch(step, offsetof(cuda::GroupedArguments, offsets), {v1::Plan::OFFSETS});
  step.clear_open_grid();  // Each group needs its own tile, so the grid cannot shrink with m.
}

}  // namespace kerncache
