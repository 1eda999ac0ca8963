// The wgmma kernel with scales, for FP8 operands.

#ifndef KERNCACHE_KERNELS_FP8_FAMILY_H_
#define KERNCACHE_KERNELS_FP8_FAMILY_H_

#include "kernels/fp8/arguments.h"
#include "kernels/wgmma/family.h"

namespace kerncache {

class Fp8Family : public WgmmaFamily {
 public:
  v1::Config::Family id() const override { return v1::Config::FP8; }
  bool Takes(const Gemm& gemm) const override { return gemm.scaled() && !gemm.groups; }
  absl::Status LayOut(const Gemm& gemm, const Device& device, Tiling& t) const override;
  BlockCosts Costs(const Gemm& gemm, const Tiling& t) const override;
  void Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const override;
  void WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                      v1::Plan::Step& step) const override;

 protected:
  // The parts of the above that a family with another scheduler shares. Like Costs(), they add
  // nothing to the wgmma family's for a problem without scales.
  static absl::StatusOr<WgmmaExtras> ExtrasForScales(const Gemm& gemm, const Tiling& t);
  static void DefineScaled(const Gemm& gemm, const Tiling& t, KernelSource& source);
  static cuda::Fp8Arguments ScaledArguments(const Gemm& gemm, const Tiling& t,
                                            const MultiplyBuffers& buffers, v1::Plan::Step& step);
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_FP8_FAMILY_H_
