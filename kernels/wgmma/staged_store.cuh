// When a tile's 16-bit results are rounded and sent to the StoreRing. Either way, as much as can be
// is done while the tensor cores are busy with the next tile.

#pragma once

#include "kernels/wgmma/store_ring.cuh"

// A tile's bias, in few enough registers to be loaded before the main loop, which hides the wait.
class TileBias {
 public:
  INLINE explicit TileBias(const Output& output) : output_(output) {}

  INLINE void Load(int top, int left) {
    const auto at = [&](int i) { return As<const u16>(output_.bias)[min(i, output_.n - 1)]; };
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

  const Output& output_;
  const int lane_ = threadIdx.x % 32;
  u32 pairs_[kPairs];
};

// Adds the bias to a box of the fragment `acc`, and applies the activation.
INLINE void Round(int box, const Fragment& acc, const TileBias& bias, Rounded& rounded) {
  UNROLL for (int eight = 0; eight < STORE_WIDTH / 8; ++eight) {
    const float* own = &acc[FirstColumn(box) / 2 + eight * 4];
    float4 four = {own[0], own[1], own[2], own[3]};
    if constexpr (BIAS) four = four + bias.Of(box, eight);
    u32* pairs = &rounded[eight / 2][eight % 2 * 2];
    pairs[0] = PackPair(Activate(four.x), Activate(four.y));
    pairs[1] = PackPair(Activate(four.z), Activate(four.w));
  }
}

// For sums that the next tile's wgmmas overwrite. It holds the last boxes in `kSpareRegisters`.
template <int kSpareRegisters, bool kClipsRows>
class HeldStore {
 public:
  INLINE HeldStore(const WgmmaArguments& args, int warp) : slots_(args, warp), bias_(args.output) {}

  // `top` is the first row of the warpgroup.
  INLINE void Prepare(int top, int left) {
    if constexpr (BIAS) bias_.Load(top, left);
  }

  // Nothing may be held any more.
  INLINE void Store(const Fragment (&acc)[kFragments], const Destination& destination) {
    to_ = destination;
    UNROLL for (int box = 0; box < kBoxes; ++box) {
      Round(box, acc[box / kBoxesInFragment], bias_, rounded_[box]);
      if (box < kFirstHeld) slots_.Send(box, rounded_[box], to_);
    }
    next_held_ = kFirstHeld;
  }

  // Sends one box, or all.
  INLINE void SendHeld(bool all) {
    const int end = all ? kBoxes : next_held_ + 1;
    UNROLL for (int box = kFirstHeld; box < kBoxes; ++box) {
      if (box >= next_held_ && box < end) slots_.Send(box, rounded_[box], to_);
    }
    next_held_ = end;
  }

  INLINE void Flush(const Fragment (&)[kFragments]) { SendHeld(/*all=*/true); }

 private:
  static constexpr int kBoxes = kFragments * kBoxesInFragment;
  static constexpr int kRoom = kSpareRegisters / (STORE_WIDTH / 4);
  static constexpr int kFirstHeld = kRoom < kBoxes ? kBoxes - kRoom : 0;

  StoreRing<kClipsRows> slots_;
  TileBias bias_;
  Rounded rounded_[kBoxes];
  Destination to_;
  int next_held_ = kBoxes;
};

// For sums that the tensor cores do not write to. They stay where they are until SendFragment().
template <bool kClipsRows>
class LateStore {
 public:
  INLINE LateStore(const WgmmaArguments& args, int warp) : slots_(args, warp), bias_(args.output) {}

  // The tile before must have been sent.
  INLINE void Prepare(int top, int left) {
    if constexpr (BIAS) bias_.Load(top, left);
  }

  INLINE void Store(const Fragment (&)[kFragments], const Destination& destination) {
    to_ = destination;
    has_tile_ = true;
  }

  // Once for each fragment of each tile.
  INLINE void SendFragment(const Fragment (&acc)[kFragments], int fragment) {
    if (!has_tile_) return;
    UNROLL for (int i = 0; i < kBoxesInFragment; ++i) {
      const int box = fragment * kBoxesInFragment + i;
      Rounded rounded;
      Round(box, acc[fragment], bias_, rounded);
      slots_.Send(box, rounded, to_);
    }
  }

  INLINE void Flush(const Fragment (&acc)[kFragments]) {
    UNROLL for (int i = 0; i < kFragments; ++i) SendFragment(acc, i);
  }

 private:
  StoreRing<kClipsRows> slots_;
  TileBias bias_;
  Destination to_;
  bool has_tile_ = false;
};
