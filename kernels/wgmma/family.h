// Persistent wgmma behind TMA, for sm_90.

#ifndef KERNCACHE_KERNELS_WGMMA_FAMILY_H_
#define KERNCACHE_KERNELS_WGMMA_FAMILY_H_

#include "kernels/family.h"

namespace kerncache {

struct WgmmaLayout {
  int barrier_offset = 0;   // In shared memory.
  int register_blocks = 1;  // How many blocks the registers must suffice for.
  int store_slots = 0;      // With none, results do not pass through shared memory.
  int store_width = 16;
};

class WgmmaFamily final : public Family {
 public:
  v1::Config::Family id() const override { return v1::Config::WGMMA; }
  void AddConfigs(const Gemm& gemm, const Device& device, ConfigSpace& space) const override;
  std::pair<int, int> NeighborsOfBlockM(int block_m) const override {
    return {block_m - 64, block_m + 64};
  }
  absl::Status LayOut(const Gemm& gemm, const Device& device, Tiling& t) const override;
  BlockCosts Costs(const Gemm& gemm, const Tiling& t) const override;
  void Define(const Gemm& gemm, const Tiling& t, KernelSource& source) const override;
  void WriteArguments(const Gemm& gemm, const Tiling& t, const MultiplyBuffers& buffers,
                      v1::Plan::Step& step) const override;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_WGMMA_FAMILY_H_
