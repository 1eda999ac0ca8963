// Loads scales from global memory, through shared memory, into registers. Each stage has room for
// one tile's, which a producer warp copies there: Stage::full guards reading them, and Stage::empty
// replacing them.
//
// The host defines, for A and for B:
//
//   *_ROWS_PER_SCALE   how many of the operand's rows share a scale in memory
//   *_SCALE_SPAN       how many of a tile's rows share one in the stage

#pragma once

#include "kernels/fp8/arguments.h"
#include "kernels/wgmma/epilogue.cuh"
#include "kernels/wgmma/scheduler.cuh"

// One operand's scales for a tile. With `kInVectors`, TMA copies them if their layout allows. It
// starts at a multiple of four rows, so that a tile's own lie up to three places in, whichever way
// they came.
template <int kRows, int kSpan, int kRowsPerScale, bool kInVectors>
class ScaleTile {
 public:
  static constexpr int kCount = kRows / kSpan;
  static constexpr int kBytes = (CeilDiv(kCount, 4) + kInVectors) * sizeof(float4);

  static INLINE int Skew(u32 first) { return kInVectors ? first % 4 : 0; }
  static INLINE u32 Offset(u32 row) { return kCount == 1 ? 0 : row / kSpan * u32{sizeof(float)}; }

  // `rows` are those of the whole operand.
  INLINE ScaleTile(const OperandScales& scales, int rows)
      : scales_(scales),
        rows_(rows),
        in_vectors_(kInVectors && KeepInRegister(AreVectors(scales, rows))) {}

  // `first` is the tile's first row. A step can be as short as 500 cycles, so Load() is left with
  // as little arithmetic as can be.
  INLINE void Seek(int batch, int first) {
    first_ = first;
    start_ = As<const float>(scales_.data) + batch * scales_.batch_stride;
    if (in_vectors_) {
      const int from = min(first - Skew(first), rows_ - 4);
      start_ += from;
      vector_bytes_ = min(rows_ - from, kCount + 4) * sizeof(float);
    }
    lane_offset_ = LaneOffset(0);
  }

  // The whole warp calls this. Only TMA signals the barrier here.
  INLINE void Load(u32 target, u32 k, u32 barrier) const {
    const float* source = start_ + k / kScaleBlock * scales_.k_stride;
    if (in_vectors_) {
      if (ElectOne()) CopyVectors(target, source, vector_bytes_, barrier);
      return;
    }
    const int lane = threadIdx.x % 32;
    UNROLL for (int base = 0; base < kCount; base += 32) {
      if (base + 32 <= kCount || base + lane < kCount) {
        CopyFloat(target + (Skew(first_) + base + lane) * sizeof(float),
                  source + (base == 0 ? lane_offset_ : LaneOffset(base)));
      }
    }
  }

 private:
  static INLINE bool AreVectors(const OperandScales& scales, int rows) {
    const u32 bits = scales.data / sizeof(float) | scales.k_stride | scales.batch_stride | rows;
    return scales.row_stride == 1 && bits % 4 == 0;
  }

  // Where in memory the tile's scale is whose number is `base` plus the lane's.
  INLINE u32 LaneOffset(int base) const {
    const u32 row = min(first_ + (base + static_cast<int>(threadIdx.x % 32)) * kSpan, rows_ - 1);
    return row / kRowsPerScale * scales_.row_stride;
  }

  const OperandScales& scales_;
  const int rows_;
  const bool in_vectors_;
  const float* start_;
  int first_;
  u32 vector_bytes_ = 0, lane_offset_;
};

// Only A can have a tile's worth of scales in every stage of a large GEMM.
using ScalesA =
    ScaleTile<BLOCK_M, A_SCALE_SPAN, A_ROWS_PER_SCALE, BLOCK_SCALES && A_SCALE_SPAN == 1>;
using ScalesB = ScaleTile<BLOCK_N, B_SCALE_SPAN, B_ROWS_PER_SCALE, false>;

constexpr int kStageScaleBytes = ScalesA::kBytes + ScalesB::kBytes;

// A warp of its own runs this: after the operands' loads it would hold up the ring. Each lane
// arrives at Stage::full.
class ScaleLoader {
 public:
  INLINE ScaleLoader(const Fp8Arguments& args, u32 scales)
      : a_(args.a, args.wgmma.schedule.m), b_(args.b, args.wgmma.schedule.n), scales_(scales) {}

  INLINE void Seek(const BlockTile& work) {
    a_.Seek(work.batch, work.top);
    b_.Seek(work.batch, work.left);
  }

  INLINE void Load(const Stage& stage, KIterator at, bool last) const {
    const u32 target = scales_ + stage.index() * kStageScaleBytes, full = stage.full();
    if (BLOCK_SCALES || last) {
      const int k = BLOCK_SCALES ? at.k : 0;
      a_.Load(target, k, full);
      b_.Load(target + ScalesA::kBytes, k, full);
    }
    ArriveWhenCopied(full);
  }

 private:
  ScalesA a_;
  ScalesB b_;
  const u32 scales_;
};

// Those that apply to one lane's accumulators.
class LaneScales {
 public:
  static constexpr int kColumns = B_SCALE_SPAN == 1 ? BLOCK_N / 4 : ScalesB::kCount;

  // The lane's first row within the tile. `top` is the warpgroup's.
  static INLINE u32 FirstRow(int top) {
    return top + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
  }

  // `row` is FirstRow(), plus the skew.
  INLINE void Read(u32 stage, u32 row) {
    UNROLL for (int i = 0; i < kFragments; ++i) {
      const u32 a = stage + ScalesA::Offset(row + i * 64);
      rows_[i][0] = Shared<float>(a);
      rows_[i][1] = A_SCALE_SPAN == 1 ? Shared<float>(a + ScalesA::Offset(8)) : rows_[i][0];
    }
    const u32 b = stage + ScalesA::kBytes, lane = threadIdx.x % 32;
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
