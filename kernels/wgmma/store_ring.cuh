// The wgmma kernel's way out for 16-bit results: through slots of shared memory, which TMA empties
// while the warps go on.

#pragma once

#include "kernels/wgmma/epilogue.cuh"

// Results leave in boxes of STORE_WIDTH of a fragment's columns.
constexpr int kBoxesInFragment = CeilDiv(BLOCK_N, STORE_WIDTH);

// TMA's boxes have one size, so a fragment's last may repeat some columns.
INLINE int FirstColumn(int box) {
  return min(box % kBoxesInFragment * STORE_WIDTH, BLOCK_N - STORE_WIDTH);
}

// A warp's share of a box, as StoreMatrices takes it.
using Rounded = u32[STORE_WIDTH / 16][4];

// Where a warpgroup's results go. `top` and `left` are in the kernel's orientation.
struct Destination {
  int top, left, batch;
  int end_row;  // Of the output. No row from here on may be written.
};

// A ring of slots. Each warp has its own, so it waits for no other. But with swapped operands a
// warp holds only 32 bytes of each output row, so the four of a warpgroup fill their slots
// together. With `kClipsRows`, the end row may come before the output's, at which TMA would clip.
template <bool kClipsRows>
class StoreRing {
 public:
  INLINE StoreRing(const WgmmaArguments& args, int warp)
      : args_(args),
        ring_(warp / kWarpsPerSlot),
        first_(SharedMemory() + args.pipeline.stages * kStageBytes +
               ring_ * args.pipeline.store_slots * kSlotBytes) {}

  // Fills a slot with BOXES_PER_SLOT boxes of one fragment, from the tile's `first` on, which then
  // share a fence. `rounded(box)` gives each one's values.
  template <class Values>
  INLINE void Send(int first, Values rounded, const Destination& to) {
    const u32 slot = first_ + next_ * kSlotBytes;
    if (++next_ == args_.pipeline.store_slots) next_ = 0;
    if constexpr (ALIGNED_ROWS) AwaitBoxStores(args_.pipeline.store_slots - 1);
    Sync();
    UNROLL for (int i = 0; i < BOXES_PER_SLOT; ++i) Fill(slot + i * kBytes, rounded(first + i));
    if constexpr (ALIGNED_ROWS) FenceSharedWrites();
    Sync();
    UNROLL for (int i = 0; i < BOXES_PER_SLOT; ++i) {
      Empty(slot + i * kBytes, to.top + first / kBoxesInFragment * 64,
            to.left + FirstColumn(first + i), to);
    }
    if constexpr (ALIGNED_ROWS) CommitBoxStores();
  }

 private:
  static constexpr int kWarpsPerSlot = SWAP_OPERANDS ? 4 : 1;
  static constexpr int kRowBytes = SWAP_OPERANDS ? 128 : STORE_WIDTH * 2;
  static constexpr int kBytes = kWarpsPerSlot * 16 * STORE_WIDTH * 2;  // Of a box.
  static constexpr int kSlotBytes = BOXES_PER_SLOT * kBytes;

  static INLINE int WarpTop() { return threadIdx.x / 32 % 4 * 16; }

  // Follows TMA's swizzle for rows of this length.
  static INLINE u32 Offset(int row, int column) {
    const u32 offset = row * kRowBytes + column * 2;
    return offset ^ (offset / 128 % (kRowBytes / 16) * 16);
  }

  INLINE void Sync() const {
    if constexpr (SWAP_OPERANDS) {
      SyncBarrier(kStoreBarrier + ring_, 128);
    } else {
      __syncwarp();
    }
  }

  static INLINE void Fill(u32 box, const Rounded& values) {
    const int lane = threadIdx.x % 32;
    UNROLL for (int i = 0; i < STORE_WIDTH / 16; ++i) {
      const u32 offset = SWAP_OPERANDS
                             ? Offset(i * 16 + lane / 16 * 8 + lane % 8, WarpTop() + (lane & 8))
                             : Offset(lane % 16, i * 16 + lane / 16 * 8);
      StoreMatrices<SWAP_OPERANDS>(box + offset, values[i]);
    }
  }

  INLINE void Empty(u32 box, int top, int left, const Destination& to) const {
    const int row = SWAP_OPERANDS ? left : top + WarpTop();
    const int column = SWAP_OPERANDS ? top : left;
    const int end_row = kClipsRows ? to.end_row : args_.output.m;
    if constexpr (!ALIGNED_ROWS) {
      Copy(box, row, column, to.batch, end_row);
    } else if (kClipsRows && row + kBytes / kRowBytes > end_row) {
      CopyAligned(box, row, column, to.batch, end_row);
    } else if (threadIdx.x % (kWarpsPerSlot * 32) == 0) {
      StoreBox(box, {args_.c, column, row, to.batch});
    }
  }

  // TMA cannot write unaligned rows, so here the warp does, with its lanes side by side. The host
  // does not ask for that with swapped operands.
  INLINE void Copy(u32 box, int top, int left, int batch, int end_row) const {
    constexpr int kLanes = STORE_WIDTH < 32 ? STORE_WIDTH : 32;
    const Output& output = args_.output;
    const int row = threadIdx.x % 32 / kLanes, column = threadIdx.x % kLanes;
    Result* target =
        OutputMatrix(output, 0, batch) + i64{top + row} * output.row_stride + left + column;
#pragma unroll 4
    for (int r = 0; r < 16; r += 32 / kLanes) {
      UNROLL for (int c = 0; c < STORE_WIDTH; c += kLanes) {
        const Result value = Shared<Result>(box + Offset(row + r, column + c));
        if (top + row + r < end_row && left + column + c < output.n) target[c] = value;
      }
      target += 32 / kLanes * i64{output.row_stride};
    }
  }

  INLINE void CopyAligned(u32 box, int top, int left, int batch, int end_row) const {
    constexpr int kVectors = kRowBytes / 16, kThreads = kWarpsPerSlot * 32;
    const Output& output = args_.output;
    const int column = threadIdx.x % kVectors * 8;
    if (left + column >= output.n) return;
    Result* target = OutputMatrix(output, 0, batch) + left + column;
#pragma unroll 1
    for (int row = threadIdx.x % kThreads / kVectors; top + row < end_row;
         row += kThreads / kVectors) {
      *reinterpret_cast<float4*>(target + i64{top + row} * output.row_stride) =
          Shared<float4>(box + Offset(row, column));
    }
  }

  const WgmmaArguments& args_;
  const int ring_;
  const u32 first_;
  int next_ = 0;
};
