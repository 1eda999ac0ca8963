// The wgmma kernel's one parameter. Both NVRTC and the host's compiler read this file.

#ifndef KERNCACHE_KERNELS_WGMMA_ARGUMENTS_H_
#define KERNCACHE_KERNELS_WGMMA_ARGUMENTS_H_

#include "kernels/cuda/arguments.h"

namespace kerncache::cuda {

// These are arguments rather than definitions, so that one cubin serves many configs.
struct Pipeline {
  int stages;
  int store_slots;  // For each warp.
  int barrier_offset;
  int cluster_m, cluster_n, cluster_k;
  int load_bytes;  // What arrives in each stage.
};

// How TMA loads an operand. It is slow to make up rows that lie out of bounds, so the last tile
// overlaps the one before it, and a lone tile is loaded only as far as it has rows.
struct TmaOperand {
  int last_tile;    // The row at which it starts.
  int box_rows;     // The outer size of each box.
  int batched;      // 0 if all batches share one matrix.
  int evict_first;  // 1 if it is read once, and may leave L2 first.
};

// In shared memory, the TileQueue's slots follow the barriers of this many stages.
inline constexpr int kStageBarrierBytes = 16 * 16;
inline constexpr int kTileSlots = 32;
inline constexpr int kTileQueueBytes = kTileSlots * (8 + 4);

struct WgmmaArguments {
  int tile_counter;  // As Plan.Step describes it, and so first.
  Pipeline pipeline;
  Output output;
  Schedule schedule;
  TmaOperand tma_a, tma_b;
  ConvGeometry conv;
  TensorMap a, b, c;
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_WGMMA_ARGUMENTS_H_
