// Stores the wgmma kernel's 16-bit results through slots of shared memory, which TMA copies out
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
        warp_(warp),
        ring_(warp / kWarpsPerSlot),
        first_(SharedMemory() + args.pipeline.stages * kStageBytes +
               ring_ * args.pipeline.store_slots * kBytes) {}

  // `box` counts through all of the warpgroup's fragments.
  INLINE void Send(int box, const Rounded& values, const Destination& to) {
    Send(box, values, to, args_.c);
  }

  // For another output of the same shape. That needs aligned rows, none of which are clipped.
  INLINE void Send(int box, const Rounded& values, const Destination& to, const TensorMap& map) {
    const u32 slot = first_ + next_ * kBytes;
    if (++next_ == args_.pipeline.store_slots) next_ = 0;
    if constexpr (ALIGNED_ROWS) AwaitBoxStores(args_.pipeline.store_slots - 1);
    Sync();
    const int lane = threadIdx.x % 32, warp_top = warp_ % 4 * 16;
    UNROLL for (int i = 0; i < STORE_WIDTH / 16; ++i) {
      const u32 offset = SWAP_OPERANDS
                             ? Offset(i * 16 + lane / 16 * 8 + lane % 8, warp_top + (lane & 8))
                             : Offset(lane % 16, i * 16 + lane / 16 * 8);
      StoreMatrices<SWAP_OPERANDS>(slot + offset, values[i]);
    }
    if constexpr (ALIGNED_ROWS) FenceSharedWrites();
    Sync();
    const int top = to.top + box / kBoxesInFragment * 64, left = to.left + FirstColumn(box);
    const int row = SWAP_OPERANDS ? left : top + warp_top;
    const int column = SWAP_OPERANDS ? top : left;
    const int end_row = kClipsRows ? to.end_row : args_.output.m;
    if constexpr (!ALIGNED_ROWS) {
      Copy(slot, row, column, to.batch, end_row);
    } else if (kClipsRows && row + kBytes / kRowBytes > end_row) {
      CopyAligned(slot, row, column, to.batch, end_row);
      StoreNoBox();
    } else if (warp_ % kWarpsPerSlot == 0 && ElectOne()) {
      StoreBox(slot, {map, column, row, to.batch});
    }
  }

 private:
  static constexpr int kWarpsPerSlot = SWAP_OPERANDS ? 4 : 1;
  static constexpr int kRowBytes = SWAP_OPERANDS ? 128 : STORE_WIDTH * 2;
  static constexpr int kBytes = kWarpsPerSlot * 16 * STORE_WIDTH * 2;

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

  // TMA cannot write unaligned rows, so here the warp does, with its lanes side by side. The host
  // does not ask for that with swapped operands.
  INLINE void Copy(u32 slot, int top, int left, int batch, int end_row) const {
    constexpr int kLanes = STORE_WIDTH < 32 ? STORE_WIDTH : 32;
    const Output& output = args_.output;
    const int row = threadIdx.x % 32 / kLanes, column = threadIdx.x % kLanes;
    Result* target =
        OutputMatrix(output, 0, batch) + i64{top + row} * output.row_stride + left + column;
#pragma unroll 4
    for (int r = 0; r < 16; r += 32 / kLanes) {
      UNROLL for (int c = 0; c < STORE_WIDTH; c += kLanes) {
        const Result value = Shared<Result>(slot + Offset(row + r, column + c));
        if (top + row + r < end_row && left + column + c < output.n) target[c] = value;
      }
      target += 32 / kLanes * i64{output.row_stride};
    }
  }

  INLINE void CopyAligned(u32 slot, int top, int left, int batch, int end_row) const {
    constexpr int kVectors = kRowBytes / 16, kThreads = kWarpsPerSlot * 32;
    const Output& output = args_.output;
    const int column = threadIdx.x % kVectors * 8;
    if (left + column >= output.n) return;
    Result* target = OutputMatrix(output, 0, batch) + left + column;
#pragma unroll 1
    for (int row = threadIdx.x % kThreads / kVectors; top + row < end_row;
         row += kThreads / kVectors) {
      *reinterpret_cast<float4*>(target + i64{top + row} * output.row_stride) =
          Shared<float4>(slot + Offset(row, column));
    }
  }

  const WgmmaArguments& args_;
  const int warp_, ring_;
  const u32 first_;
  int next_ = 0;
};
