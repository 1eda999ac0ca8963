// The wgmma kernel with an epilogue that the problem gives as a list of steps.

#ifndef KERNCACHE_KERNELS_FUSED_FAMILY_H_
#define KERNCACHE_KERNELS_FUSED_FAMILY_H_

#include "kernels/wgmma/family.h"

namespace kerncache {

class FusedFamily final : public WgmmaFamily {
 public:
  v1::Config::Family id() const override { return v1::Config::FUSED; }
  bool Takes(const Gemm& gemm) const override { return gemm.epilogue.has_value(); }
  void AddConfigs(const Gemm& gemm, const Device& device, ConfigSpace& space) const override;
  absl::Status LayOut(const Gemm& gemm, const Device& device, Tiling& t) const override;
  BlockCosts Costs(const Gemm& gemm, const Tiling& t) const override;
  void Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const override;
  void WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                      v1::Plan::Step& step) const override;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_FUSED_FAMILY_H_
