// Three ways from the wgmma kernel's registers to the output.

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

// Through shared memory, for 16-bit results. Each warp has slots of 16 rows by STORE_WIDTH
// columns to itself, so it waits for no other. TMA empties them while the warp goes on.
class StagedStore {
 public:
  INLINE StagedStore(const Pipeline& pipeline, int warp)
      : slots_(SharedMemory() + pipeline.stages * kStageBytes +
               warp * pipeline.store_slots * kSlotBytes) {}

  INLINE void Store(const WgmmaArguments& args, const Fragment& sums, int top, int left,
                    int batch) {
    UNROLL for (int done = 0; done < BLOCK_N; done += STORE_WIDTH) {
      // TMA's boxes have one width, so the last may repeat some columns.
      const int first = done + STORE_WIDTH <= BLOCK_N ? done : BLOCK_N - STORE_WIDTH;
      const u32 slot = slots_ + next_ * kSlotBytes;
      if (++next_ == args.pipeline.store_slots) next_ = 0;
      if constexpr (ALIGNED_ROWS) AwaitBoxStores(args.pipeline.store_slots - 1);
      __syncwarp();
      UNROLL for (int column = 0; column < STORE_WIDTH; column += 16) {
        Fill(args.output, slot, column, &sums[(first + column) / 2], left + first + column);
      }
      if constexpr (ALIGNED_ROWS) {
        FenceForBoxStore();
        __syncwarp();
        if (lane_ == 0) StoreBox(slot, {args.c, left + first, top, batch});
      } else {
        __syncwarp();
        Copy(args.output, slot, top, left + first, batch);
      }
    }
  }

 private:
  static constexpr int kRowBytes = STORE_WIDTH * 2;
  static constexpr int kSlotBytes = 16 * kRowBytes;

  // Follows TMA's swizzle for rows of this length.
  static INLINE u32 Offset(int row, int column) {
    const u32 offset = row * kRowBytes + column * 2;
    return offset ^ (offset / 128 % (kRowBytes / 16) * 16);
  }

  // Finishes the lane's 8 sums of 16 columns.
  INLINE void Fill(const Output& output, u32 slot, int column, const float* sums, int left) const {
    u32 pairs[4];
    UNROLL for (int i = 0; i < 4; ++i) {
      const int at = left + i / 2 * 8 + lane_ % 4 * 2;
      pairs[i] = PackPair(Finish(output, sums[2 * i], at), Finish(output, sums[2 * i + 1], at + 1));
    }
    StoreMatrices(slot + Offset(lane_ % 16, column + lane_ / 16 * 8), pairs);
  }

  // TMA cannot write unaligned rows, so here the warp does, with its lanes side by side.
  INLINE void Copy(const Output& output, u32 slot, int top, int left, int batch) const {
    constexpr int kLanes = STORE_WIDTH < 32 ? STORE_WIDTH : 32;
    const int row = lane_ / kLanes, column = lane_ % kLanes;
    Result* target = Plane(output, 0, batch) + i64{top + row} * output.row_stride + left + column;
#pragma unroll 4
    for (int r = 0; r < 16; r += 32 / kLanes) {
      UNROLL for (int c = 0; c < STORE_WIDTH; c += kLanes) {
        const Result value = Shared<Result>(slot + Offset(row + r, column + c));
        if (top + row + r < output.m && left + column + c < output.n) target[c] = value;
      }
      target += 32 / kLanes * i64{output.row_stride};
    }
  }

  const int lane_ = threadIdx.x % 32;
  const u32 slots_;
  int next_ = 0;
};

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
