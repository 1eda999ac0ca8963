// Adds up an epilogue's terms over a warp's rows, always in the same order. A reduce step then adds
// up the warps' sums.

#pragma once

#include "kernels/fused/arguments.h"
#include "kernels/wgmma/store_ring.cuh"

// For STORE_WIDTH columns of one tile.
class ColumnSums {
 public:
  // The last row of tiles overlaps the one before it, and must not count those rows again.
  INLINE ColumnSums(const FusedArguments& args, int tile_top)
      : args_(args), tile_(CeilDiv(tile_top, BLOCK_M)) {}

  // For the lane's first or `second` column among the `eight`th 8.
  INLINE void Add(int row, int eight, bool second, float term) {
    const bool counts = row >= tile_ * BLOCK_M && row < args_.wgmma.output.m;
    sums_[eight * 2 + second] += counts ? term : 0;
  }

  // The whole warp calls this. `warp` counts those that share the tile.
  INLINE void Store(int warp, int left) {
    // Eight lanes have the same columns. At each step, a lane hands half of its own to another.
    const int lane = threadIdx.x % 32;
    UNROLL for (int step = 0; step < 3; ++step) {
      const int distance = 16 >> step, kept = kSums / 2 >> step;
      const bool is_upper = lane & distance;
      UNROLL for (int i = 0; i < kept; ++i) {
        const float low = sums_[i], high = sums_[i + kept];
        sums_[i] =
            (is_upper ? high : low) + __shfl_sync(~0u, is_upper ? low : high, lane ^ distance);
      }
    }
    const int n = args_.wgmma.output.n;
    float* row = As<float>(args_.partial_sums) + i64{tile_ * kWarpgroupsPerTile * 4 + warp} * n;
    UNROLL for (int i = 0; i < kSums / 8; ++i) {
      const int index = lane / 4 * (kSums / 8) + i;
      const int column = left + index / 2 * 8 + lane % 4 * 2 + index % 2;
      if (column < n) row[column] = sums_[i];
    }
  }

 private:
  static constexpr int kSums = STORE_WIDTH / 4;

  const FusedArguments& args_;
  const int tile_;
  float sums_[kSums] = {};
};
