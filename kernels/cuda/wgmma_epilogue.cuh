// Two ways from the wgmma kernel's registers to the output. wgmma_staged_store.cuh has the third.

#pragma once

#include "output.cuh"
#include "wgmma_tiles.cuh"

// A warp's share of one wgmma: 16 rows. Of each 8 columns, a lane holds two in row lane / 4, and
// then the same two 8 rows further down.
using Fragment = float[BLOCK_N / 2];

// Calls visit(row, column, sums) for each run of the lane's sums, in the output's orientation.
template <class Visit>
INLINE void ForEachRun(const Fragment& sums, int top, int left, Visit visit) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int i = 0; i < BLOCK_N / 2; i += 2) {
    const int row = top + lane / 4 + i / 2 % 2 * 8, column = left + i / 4 * 8 + lane % 4 * 2;
    if constexpr (SWAP_OPERANDS) {
      const float first[] = {sums[i]}, second[] = {sums[i + 1]};
      visit(column, row, first);
      visit(column + 1, row, second);
    } else {
      const float pair[] = {sums[i], sums[i + 1]};
      visit(row, column, pair);
    }
  }
}

// Straight from registers: for floats, which fill whole sectors that way, and for small tiles.
INLINE void StoreDirectly(const Output& output, Result* plane, const Fragment& sums, int top,
                          int left) {
  ForEachRun(sums, top, left,
             [&](int row, int column, const auto& run) { Store(output, plane, row, column, run); });
}

// Across a cluster that shares one tile's sum. Each block leaves its sums where its stages were,
// and then adds up a part of the tile from all blocks.
struct ClusterSum {
  using Tile = SumTile<SWAP_OPERANDS ? BLOCK_N : BLOCK_M, SWAP_OPERANDS ? BLOCK_M : BLOCK_N>;

  static INLINE void Offer(const Fragment& sums, int top) {
    ForEachRun(sums, top, 0, [](int row, int column, const auto& run) {
      const u32 address = SharedMemory() + Tile::Offset(row, column);
      if constexpr (sizeof(run) == sizeof(float2)) {
        Shared<float2>(address) = {run[0], run[1]};
      } else {
        Shared<float>(address) = run[0];
      }
    });
  }

  static INLINE void Store(const Output& output, Result* plane, int top, int left, int blocks) {
    Tile::AddAndStore<8>(
        output, plane, SWAP_OPERANDS ? left : top, SWAP_OPERANDS ? top : left, blocks,
        threadIdx.x % 32 + (threadIdx.x / 32 * blocks + RankInCluster()) * 32, blocks * WARPS * 32,
        [](int rank, u32 offset) { return LoadFromBlock(rank, SharedMemory() + offset); });
  }
};
