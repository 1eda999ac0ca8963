// Two ways to store the wgmma kernel's accumulators. staged_store.cuh has the third.

#pragma once

#include "kernels/cuda/output.cuh"
#include "kernels/wgmma/pipeline.cuh"

// A warp's share of one wgmma: 16 rows. Of each 8 columns, a lane holds two in row lane / 4, and
// then the same two 8 rows further down.
using Fragment = float[BLOCK_N / 2];

// Calls visit(row, column, values) for the lane's accumulators, in the output's orientation: two
// adjacent ones at a time, or one if the operands are swapped.
template <class Visit>
INLINE void ForEachPair(const Fragment& acc, int top, int left, Visit visit) {
  const int lane = threadIdx.x % 32;
  UNROLL for (int i = 0; i < BLOCK_N / 2; i += 2) {
    const int row = top + lane / 4 + i / 2 % 2 * 8, column = left + i / 4 * 8 + lane % 4 * 2;
    if constexpr (SWAP_OPERANDS) {
      const float first[] = {acc[i]}, second[] = {acc[i + 1]};
      visit(column, row, first);
      visit(column + 1, row, second);
    } else {
      const float pair[] = {acc[i], acc[i + 1]};
      visit(row, column, pair);
    }
  }
}

// Straight from registers: for floats, which fill whole sectors that way, and for small tiles.
INLINE void StoreDirectly(const Output& output, Result* matrix, const Fragment& acc, int top,
                          int left) {
  ForEachPair(acc, top, left, [&](int row, int column, const auto& values) {
    Store(output, matrix, row, column, values);
  });
}

// Across a cluster that splits k. Each block stashes its accumulators where its stages were, and
// then reduces a part of the tile through distributed shared memory.
struct ClusterReduction {
  using Tile = ReductionTile<SWAP_OPERANDS ? BLOCK_N : BLOCK_M, SWAP_OPERANDS ? BLOCK_M : BLOCK_N>;

  static INLINE void Stash(const Fragment& acc, int top) {
    ForEachPair(acc, top, 0, [](int row, int column, const auto& values) {
      const u32 address = SharedMemory() + Tile::Offset(row, column);
      if constexpr (sizeof(values) == sizeof(float2)) {
        Shared<float2>(address) = {values[0], values[1]};
      } else {
        Shared<float>(address) = values[0];
      }
    });
  }

  static INLINE void Store(const Output& output, Result* matrix, int top, int left, int blocks) {
    Tile::AddAndStore<8>(
        output, matrix, SWAP_OPERANDS ? left : top, SWAP_OPERANDS ? top : left, blocks,
        threadIdx.x % 32 + (threadIdx.x / 32 * blocks + RankInCluster()) * 32, blocks * WARPS * 32,
        [](int rank, u32 offset) { return LoadFromBlock(rank, SharedMemory() + offset); });
  }
};
