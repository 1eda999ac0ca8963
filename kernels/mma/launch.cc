// What the mma kernel is compiled with, and launched with.

#include <cstddef>

#include "kernels/mma/arguments.h"
#include "kernels/mma/family.h"

namespace kerncache {

void MmaFamily::Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const {
  const auto& layout = std::any_cast<const MmaLayout&>(t.layout);
  source.Define("STAGES", t.config.num_stages());
  source.Define("RESIDENT_BLOCKS", t.resident_blocks);
  source.Define("WARPS_M", layout.warps_m);
  source.Define("WARPS_N", layout.warps_n);
  source.Define("TAP_OFFSET", layout.tap_offset);
  source.Define("B_LOADER", gemm.conv ? "Im2colLoader" : "MatrixLoader");
  if (t.a.type->tensor_cores()) {
    source.Define("MMA_INSTRUCTION",
                  fmt::format(R"("mma.sync.aligned.m16n8k{}.row.col.f32.{}.{}.f32")",
                              32 / t.a.type->size, t.a.type->ptx_name, t.b.type->ptx_name));
  }
  source.Include("kernels/mma/kernel.cu");
}

void MmaFamily::WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                               v1::Plan::Step& step) const {
  SetArgument(step, cuda::MmaArguments{.a = MatrixOf(t.a),
                                       .b = MatrixOf(t.b),
                                       .conv = gemm.conv.value_or(cuda::ConvGeometry{}),
                                       .output = OutputOf(gemm, t.partial()),
                                       .schedule = t.schedule});
  AddPatch(step, offsetof(cuda::MmaArguments, a.data), buffers.a);
  AddPatch(step, offsetof(cuda::MmaArguments, b.data), buffers.b);
  PatchOutput(gemm, step, offsetof(cuda::MmaArguments, output), buffers.output);
  OpenSchedule(gemm, t, step, offsetof(cuda::MmaArguments, schedule));
}

}  // namespace kerncache
