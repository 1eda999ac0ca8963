// Persistent wgmma behind TMA, for sm_90.

#ifndef KERNCACHE_KERNELS_WGMMA_FAMILY_H_
#define KERNCACHE_KERNELS_WGMMA_FAMILY_H_

#include "kernels/family.h"
#include "kernels/wgmma/arguments.h"

namespace kerncache {

struct WgmmaLayout {
  int barrier_offset = 0;   // In shared memory.
  int register_blocks = 1;  // How many blocks the registers must suffice for.
  int store_slots = 0;      // With none, results do not pass through shared memory.
  int store_width = 16;
  // Of what another family adds: its bytes for all stages, and then those for the block.
  int stage_extras_offset = 0, block_extras_offset = 0;
};

// What a family that builds on this kernel needs beyond it.
struct WgmmaExtras {
  int registers = 0;    // In each consumer.
  int stage_bytes = 0;  // A second producer warp fills them.
  int block_bytes = 0;
  int max_store_width = 64;
};

class WgmmaFamily : public Family {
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

 protected:
  // The parts of the above that a family with another scheduler or main loop shares.
  static absl::Status LayOutWith(const WgmmaExtras& extras, const Gemm& gemm, const Device& device,
                                 Tiling& t);
  static void DefinePersistent(const Gemm& gemm, const Tiling& t, KernelSource& source);
  // Also adds their patches and open words. They must be the first member of the parameter.
  static cuda::WgmmaArguments PersistentArguments(const Gemm& gemm, const Tiling& t,
                                                  const MultiplyBuffers& buffers,
                                                  v1::Plan::Step& step);
  // For a tiling whose results pass through shared memory.
  static v1::Plan::TensorMap StoreMap(const Gemm& gemm, const Tiling& t);
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_WGMMA_FAMILY_H_
