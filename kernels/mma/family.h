// mma.sync behind a cp.async pipeline: for sm_80 and later, strict FP32, and any convolution.

#ifndef KERNCACHE_KERNELS_MMA_FAMILY_H_
#define KERNCACHE_KERNELS_MMA_FAMILY_H_

#include "kernels/family.h"

namespace kerncache {

struct MmaLayout {
  int warps_m = 1, warps_n = 1;
  int tap_offset = 0;  // Of a convolution's table of filter taps, in shared memory.
};

class MmaFamily final : public Family {
 public:
  v1::Config::Family id() const override { return v1::Config::MMA; }
  void AddConfigs(const Gemm& gemm, const Device& device, ConfigSpace& space) const override;
  std::pair<int, int> NeighborsOfBlockM(int block_m) const override {
    return {block_m / 2, block_m * 2};
  }
  absl::Status LayOut(const Gemm& gemm, const Device& device, Tiling& t) const override;
  BlockCosts Costs(const Gemm& gemm, const Tiling& t) const override;
  void Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const override;
  void WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                      v1::Plan::Step& step) const override;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_MMA_FAMILY_H_
