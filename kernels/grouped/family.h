// The wgmma kernel for groups whose sizes only the GPU knows, with or without scales.

#ifndef KERNCACHE_KERNELS_GROUPED_FAMILY_H_
#define KERNCACHE_KERNELS_GROUPED_FAMILY_H_

#include "kernels/fp8/family.h"

namespace kerncache {

class GroupedFamily final : public Fp8Family {
 public:
  v1::Config::Family id() const override { return v1::Config::GROUPED; }
  bool Takes(const Gemm& gemm) const override { return gemm.groups.has_value(); }
  absl::Status LayOut(const Gemm& gemm, const Device& device, Tiling& t) const override;
  void Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const override;
  void WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                      v1::Plan::Step& step) const override;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_GROUPED_FAMILY_H_
