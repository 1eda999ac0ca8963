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
               ring_ * args.pipeline.store_slots * kBytes) {}

  INLINE void Send(const Rounded& values, const Destination& box) {
    const u32 slot = first_ + next_ * kBytes;
    if (++next_ == args_.pipeline.store_slots) next_ = 0;
    if constexpr (ALIGNED_ROWS) AwaitBoxStores(args_.pipeline.store_slots - 1);
    Sync();
    const int lane = threadIdx.x % 32, warp_top = threadIdx.x / 32 % 4 * 16;
    UNROLL for (int i = 0; i < STORE_WIDTH / 16; ++i) {
      const u32 offset = SWAP_OPERANDS
                             ? Offset(i * 16 + lane / 16 * 8 + lane % 8, warp_top + (lane & 8))
                             : Offset(lane % 16, i * 16 + lane / 16 * 8);
      StoreMatrices<SWAP_OPERANDS>(slot + offset, values[i]);
    }
    if constexpr (ALIGNED_ROWS) FenceSharedWrites();
    Sync();
    const int row = SWAP_OPERANDS ? box.left : box.top + warp_top;
    const int column = SWAP_OPERANDS ? box.top : box.left;
    const int end_row = kClipsRows ? box.end_row : args_.output.m;
    if constexpr (!ALIGNED_ROWS) {
      Copy(slot, row, column, box.batch, end_row);
    } else if (kClipsRows && row + kBytes / kRowBytes > end_row) {
      CopyAligned(slot, row, column, box.batch, end_row);
      StoreNoBox();
    } else if (threadIdx.x % (kWarpsPerSlot * 32) == 0) {
      StoreBox(slot, {args_.c, column, row, box.batch});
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
  const int ring_;
  const u32 first_;
  int next_ = 0;
};

// A tile's bias, in few enough registers to be loaded before the main loop, which hides the wait.
class TileBias {
 public:
  INLINE void Load(const Output& output, int top, int left) {
    const auto at = [&](int i) { return As<const u16>(output.bias)[min(i, output.n - 1)]; };
    UNROLL for (int i = 0; i < kPairs; ++i) {
      const int first = SWAP_OPERANDS ? top + i * 64 + threadIdx.x / 32 % 4 * 16 + lane_ / 4
                                      : left + FirstColumn(i) + lane_ * 2;
      pairs_[i] = at(first) | at(first + (SWAP_OPERANDS ? 8 : 1)) << 16;
    }
  }

  // For the lane's four accumulators in the `eight`th 8 columns of a box.
  INLINE float4 Of(int box, int eight) const {
    const u32 pair = SWAP_OPERANDS
                         ? pairs_[box / kBoxesInFragment]
                         : __shfl_sync(~0u, pairs_[box % kBoxesInFragment], eight * 4 + lane_ % 4);
    const auto [low, high] = UnpackPair(pair);
    return SWAP_OPERANDS ? float4{low, low, high, high} : float4{low, high, low, high};
  }

 private:
  static constexpr int kPairs = SWAP_OPERANDS ? kFragments : kBoxesInFragment;

  const int lane_ = threadIdx.x % 32;
  u32 pairs_[kPairs];
};

// Holds a tile's last boxes in `kSpareRegisters`, until the tensor cores are busy with the next.
template <int kSpareRegisters, bool kClipsRows>
class StagedStore {
 public:
  INLINE StagedStore(const WgmmaArguments& args, int warp) : slots_(args, warp) {}

  // `top` is the first row of the warpgroup.
  INLINE void Prepare(const Output& output, int top, int left) {
    if constexpr (BIAS) bias_.Load(output, top, left);
  }

  // Nothing may be held any more.
  INLINE void Store(const Fragment (&acc)[kFragments], const Destination& destination) {
    to_ = destination;
    UNROLL for (int box = 0; box < kBoxes; ++box) {
      Round(box, acc[box / kBoxesInFragment]);
      if (box < kFirstHeld) Send(box);
    }
    next_held_ = kFirstHeld;
  }

  // Sends one box, or all.
  INLINE void SendHeld(bool all) {
    const int end = all ? kBoxes : next_held_ + 1;
    UNROLL for (int box = kFirstHeld; box < kBoxes; ++box) {
      if (box >= next_held_ && box < end) Send(box);
    }
    next_held_ = end;
  }

 private:
  static constexpr int kBoxes = kFragments * kBoxesInFragment;
  static constexpr int kRoom = kSpareRegisters * sizeof(u32) / sizeof(Rounded);
  static constexpr int kFirstHeld = kRoom < kBoxes ? kBoxes - kRoom : 0;

  INLINE void Round(int box, const Fragment& acc) {
    UNROLL for (int eight = 0; eight < STORE_WIDTH / 8; ++eight) {
      const float* own = &acc[FirstColumn(box) / 2 + eight * 4];
      float4 four = {own[0], own[1], own[2], own[3]};
      if constexpr (BIAS) four = four + bias_.Of(box, eight);
      u32* pairs = &rounded_[box][eight / 2][eight % 2 * 2];
      pairs[0] = PackPair(Activate(four.x), Activate(four.y));
      pairs[1] = PackPair(Activate(four.z), Activate(four.w));
    }
  }

  INLINE void Send(int box) {
    slots_.Send(rounded_[box], {to_.top + box / kBoxesInFragment * 64, to_.left + FirstColumn(box),
                                to_.batch, to_.end_row});
  }

  StoreRing<kClipsRows> slots_;
  TileBias bias_;
  Rounded rounded_[kBoxes];
  Destination to_;
  int next_held_ = kBoxes;
};
