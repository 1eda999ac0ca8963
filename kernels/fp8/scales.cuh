// The way of scales from memory to registers. Each stage has room for one tile's, which the
// producer warp copies there: Stage::full guards reading them, and Stage::empty replacing them.
//
// The host defines, for A and for B:
//
//   *_ROWS_PER_SCALE   how many of the operand's rows share a scale in memory
//   *_SCALE_SPAN       how many of a tile's rows share one in the stage

#pragma once

#include "kernels/fp8/arguments.h"
#include "kernels/wgmma/epilogue.cuh"

template <int kRows, int kSpan, int kRowsPerScale>
struct ScaleTile {
  static constexpr int kCount = kRows / kSpan;
  static constexpr int kBytes = (kCount + 1) / 2 * sizeof(float2);

  // The whole warp calls this. `first` is the tile's first row, of the operand's `rows`.
  static INLINE void Load(u32 target, const OperandScales& scales, int batch, int k, int first,
                          int rows) {
    const int start = batch * scales.batch_stride + k / kScaleBlock * scales.k_stride;
    UNROLL for (int base = 0; base < kCount; base += 32) {
      const int i = base + threadIdx.x % 32;
      const u32 row = min(first + i * kSpan, rows - 1);
      const u32 index = start + row / kRowsPerScale * scales.row_stride;
      if (base + 32 <= kCount || i < kCount) {
        CopyFloat(target + i * sizeof(float), As<const float>(scales.data) + index);
      }
    }
  }

  static INLINE u32 Offset(u32 row) { return kCount == 1 ? 0 : row / kSpan * sizeof(float); }
};

using ScalesA = ScaleTile<BLOCK_M, A_SCALE_SPAN, A_ROWS_PER_SCALE>;
using ScalesB = ScaleTile<BLOCK_N, B_SCALE_SPAN, B_ROWS_PER_SCALE>;

constexpr int kStageScaleBytes = ScalesA::kBytes + ScalesB::kBytes;

// Those that apply to one lane's accumulators.
class LaneScales {
 public:
  static constexpr int kColumns = B_SCALE_SPAN == 1 ? BLOCK_N / 4 : ScalesB::kCount;
  static constexpr int kRegisters = 2 * kFragments + kColumns;

  // `top` is the warpgroup's first row within the tile.
  INLINE LaneScales(u32 stage, int top) {
    const int lane = threadIdx.x % 32, row = top + threadIdx.x / 32 % 4 * 16 + lane / 4;
    UNROLL for (int i = 0; i < kFragments; ++i) {
      rows_[i][0] = Shared<float>(stage + ScalesA::Offset(row + i * 64));
      rows_[i][1] = A_SCALE_SPAN == 1 ? Shared<float>(stage + ScalesA::Offset(row + i * 64 + 8))
                                      : rows_[i][0];
    }
    const u32 b = stage + ScalesA::kBytes;
    if constexpr (B_SCALE_SPAN == 1) {
      UNROLL for (int i = 0; i < kColumns; i += 2) {
        const float2 pair = Shared<float2>(b + ScalesB::Offset(i * 4 + lane % 4 * 2));
        columns_[i] = pair.x;
        columns_[i + 1] = pair.y;
      }
    } else {
      UNROLL for (int i = 0; i < kColumns; ++i) columns_[i] = Shared<float>(b + i * sizeof(float));
    }
  }

  // For accumulator `i` of a fragment. The compiler computes each product once.
  INLINE float Of(int fragment, int i) const {
    return rows_[fragment][i / 2 % 2] *
           columns_[B_SCALE_SPAN == 1 ? i / 4 * 2 + i % 2 : i / 4 * 8 / B_SCALE_SPAN];
  }

 private:
  float rows_[kFragments][2];
  float columns_[kColumns];
};
