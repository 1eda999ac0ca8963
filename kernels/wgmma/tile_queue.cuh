// Which work tile each cluster takes next.
//
// A cluster's first tile is that of its own number. It claims each later one from a counter, so if
// another kernel holds its multiprocessors, the other clusters do its share. A tile's sums do not
// depend on who adds them. Without a counter, the clusters take the tiles in turn.
//
// One producer warp of the cluster makes the claims, and passes them on through a ring of slots in
// each block. A slot needs no barrier against being refilled too soon: that warp is never more
// tiles ahead of a reader than the pipeline has stages, plus two.

#pragma once

#include "kernels/wgmma/pipeline.cuh"

// A kernel with one tile for each cluster leaves all this out, which saves it 0.1 microseconds.
#if CLAIMS_TILES
// Each is 0 between launches. The launcher finds them by this name.
extern "C" {
__device__ u32 tile_counters[4096];
}
#else
constexpr u32* tile_counters = nullptr;
#endif

// Each thread has a copy, and whole warps call its methods.
class TileQueue {
 public:
  // Called by all threads of the block, before they publish their barriers.
  static INLINE void Prepare(const WgmmaArguments& args) {
    if (CLAIMS_TILES && args.tile_counter > 0 && threadIdx.x / kTileSlots == 1) {
      InitBarrier(BarrierOf(args, threadIdx.x), 1);
      PublishBarriers();
    }
  }

  INLINE TileQueue(const WgmmaArguments& args, int tiles)
      : args_(args),
        tiles_(tiles),
        clusters_(gridDim.x / ClusterSize()),
        index_(blockIdx.x / ClusterSize()) {}

  INLINE bool done() const { return index_ >= tiles_; }
  INLINE int index() const { return index_; }
  // How many tiles the cluster has had before this one.
  INLINE u32 turn() const { return turn_; }

  // Starts to claim the next tile. There is one claim for each tile, and the last one resets the
  // counter. Only Publish() waits for the answer.
  INLINE u32 Claim() const {
    return IncrementIf(is_claimant() && threadIdx.x % 32 == 0, tile_counters + args_.tile_counter,
                       tiles_ - 1);
  }

  INLINE void Publish(u32 claim) const {
    if (!is_claimant()) return;
    const u32 next = clusters_ + __shfl_sync(~0u, claim, 0), rank = threadIdx.x % 32;
    if (rank == 0) {
      Shared<u32>(slot()) = next;
      ArriveIf(true, BarrierOf(args_, turn_));
    } else if (rank < ClusterSize()) {
      SendToBlock(rank, slot(), next, BarrierOf(args_, turn_));
    }
    __syncwarp();
  }

  INLINE void Advance() {
    if (has_counter()) {
      AwaitPhase(BarrierOf(args_, turn_), turn_ / kTileSlots % 2);
      index_ = KeepInRegister(Shared<u32>(slot()));
    } else {
      index_ += clusters_;
    }
    ++turn_;
  }

 private:
  static INLINE u32 StartOf(const WgmmaArguments& args) {
    return SharedMemory() + args.pipeline.barrier_offset + kStageBarrierBytes;
  }
  static INLINE u32 BarrierOf(const WgmmaArguments& args, u32 turn) {
    return StartOf(args) + turn % kTileSlots * 8;
  }
  INLINE u32 slot() const { return StartOf(args_) + kTileSlots * 8 + turn_ % kTileSlots * 4; }

  INLINE u32 ClusterSize() const {
    const Pipeline& p = args_.pipeline;
    return CLUSTER_SPLIT_K ? p.cluster_k : p.cluster_m * p.cluster_n;
  }

  INLINE bool has_counter() const {
    return CLAIMS_TILES && args_.tile_counter > 0 && tiles_ > clusters_;
  }
  INLINE bool is_claimant() const { return has_counter() && RankInCluster() == 0; }

  const WgmmaArguments& args_;
  const int tiles_, clusters_;
  int index_;
  u32 turn_ = 0;
};
