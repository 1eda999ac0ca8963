// What a consumer warpgroup does with each stage.

#pragma once

#include "kernels/wgmma/epilogue.cuh"
#include "kernels/wgmma/scheduler.cuh"

// Starts the wgmma for 32 bytes of k, and for the 64 rows of the stage's A tile from `top + row`.
// Only `row` and `slice` need to be constants.
INLINE void MultiplySlice(Fragment& acc, const Stage& stage, int top, int row, int slice,
                          bool accumulate) {
  const u64 a = TileA::Descriptor(stage.start() + TileA::RowOffset(top) / 16,
                                  TileA::RowOffset(row) + TileA::SliceOffset(slice));
  const u64 b = TileB::Descriptor(stage.start(), TileA::kBytes + TileB::SliceOffset(slice));
  Wgmma(acc, a, b, accumulate);
}

constexpr int kSlices = BLOCK_K * kElementSize / 32;

// The tensor cores add up the whole sum. `top` is the warpgroup's first row within the tile.
struct PlainMainloop {
  // Whether a stage's wgmmas are still under way when Multiply() returns. If not, Multiply() also
  // takes a function, and calls it with each fragment's number while the wgmmas for that run.
  static constexpr bool kAsynchronous = true;
  // Whether the stages also hold what the consumers' lanes read for themselves. A second producer
  // warp then runs ExtrasLoader(), which is like an OperandLoader.
  static constexpr bool kHasExtras = false;

  INLINE void Begin(const BlockTile&, int /*top*/) const {}

  // On return, the wgmmas of all earlier stages are done.
  INLINE void Multiply(Fragment (&acc)[kFragments], const Stage& stage, int top, bool first) const {
    BeginWgmmas();
    UNROLL for (int slice = 0; slice < kSlices; ++slice) {
      UNROLL for (int i = 0; i < kFragments; ++i) {
        MultiplySlice(acc[i], stage, top, i * 64, slice, slice > 0 || !first);
      }
    }
    CommitWgmmas();
    AwaitWgmmas<1>();
  }

  // Completes the sums. The stage before `next` is the tile's last, and is not yet released.
  INLINE void Finish(Fragment (&acc)[kFragments], const Stage& /*next*/, int /*top*/) const {
    AwaitWgmmas<0>();
    UNROLL for (int i = 0; i < kFragments; ++i) FenceAccumulators(acc[i]);
  }
};
