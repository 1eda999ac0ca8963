// The way of scales from memory to registers. Each stage has room for one tile's, which a
// producer warp copies there: Stage::full guards reading them, and Stage::empty replacing them.
//
// The host defines, for A and for B:
//
//   *_ROWS_PER_SCALE   how many of the operand's rows share a scale in memory
//   *_SCALE_SPAN       how many of a tile's rows share one in the stage

#pragma once

#include "kernels/fp8/arguments.h"
#include "kernels/wgmma/epilogue.cuh"
#include "kernels/wgmma/scheduler.cuh"

// With `kInVectors`, TMA copies the scales if their layout allows. It starts at a multiple of four
// rows, so that a tile's own lie up to three places in, whichever way they came.
template <int kRows, int kSpan, int kRowsPerScale, bool kInVectors>
struct ScaleTile {
  static constexpr int kCount = kRows / kSpan;
  static constexpr int kBytes = (CeilDiv(kCount, 4) + kInVectors) * sizeof(float4);

  // The whole warp calls this. `first` is the tile's first row, of the operand's `rows`. Only TMA
  // signals the barrier here.
  static INLINE void Load(u32 target, const OperandScales& scales, int batch, int k, int first,
                          int rows, u32 barrier) {
    const float* start = As<const float>(scales.data) +
                         (batch * scales.batch_stride + u32(k) / kScaleBlock * scales.k_stride);
    if (kInVectors && AreVectors(scales, rows)) {
      const int from = min(first - Skew(first), rows - 4);
      const int bytes = min(rows - from, kCount + 4) * sizeof(float);
      if (ElectOne()) CopyVectors(target, start + from, bytes, barrier);
      return;
    }
    const int lane = threadIdx.x % 32;
    if (lane >= kCount) return;
    UNROLL for (int base = 0; base < kCount; base += 32) {
      const u32 row = min(first + (base + lane) * kSpan, rows - 1);
      if (base + 32 <= kCount || base + lane < kCount) {
        CopyFloat(target + (Skew(first) + base + lane) * sizeof(float),
                  start + row / kRowsPerScale * scales.row_stride);
      }
    }
  }

  static INLINE int Skew(u32 first) { return kInVectors ? first % 4 : 0; }
  static INLINE u32 Offset(u32 row) { return kCount == 1 ? 0 : row / kSpan * u32{sizeof(float)}; }

  // How many lanes Load() leaves with copies of their own to wait for.
  static INLINE int CopyingLanes(const OperandScales& scales, int rows) {
    return kInVectors && AreVectors(scales, rows) ? 0 : kCount < 32 ? kCount : 32;
  }

 private:
  static INLINE bool AreVectors(const OperandScales& scales, int rows) {
    const u32 bits = scales.data / sizeof(float) | scales.k_stride | scales.batch_stride | rows;
    return scales.row_stride == 1 && bits % 4 == 0;
  }
};

// Only A can have a tile's worth of scales in every stage of a large product.
using ScalesA =
    ScaleTile<BLOCK_M, A_SCALE_SPAN, A_ROWS_PER_SCALE, BLOCK_SCALES && A_SCALE_SPAN == 1>;
using ScalesB = ScaleTile<BLOCK_N, B_SCALE_SPAN, B_ROWS_PER_SCALE, false>;

constexpr int kStageScaleBytes = ScalesA::kBytes + ScalesB::kBytes;

// A warp of its own runs this: after the operands' loads it would hold up the ring. Each lane
// arrives at Stage::full.
class ScaleLoader {
 public:
  INLINE ScaleLoader(const Fp8Arguments& args, u32 scales) : args_(args), scales_(scales) {}

  INLINE void Seek(const BlockTile& work) {
    batch_ = work.batch;
    top_ = work.top;
    left_ = work.left;
  }

  INLINE void Load(const Stage& stage, KIterator at, bool last) const {
    const Schedule& schedule = args_.wgmma.schedule;
    const u32 target = scales_ + stage.index() * kStageScaleBytes, full = stage.full();
    int lanes = 0;
    if (BLOCK_SCALES || last) {
      const int k = BLOCK_SCALES ? at.k : 0;
      ScalesA::Load(target, args_.a, batch_, k, top_, schedule.m, full);
      ScalesB::Load(target + ScalesA::kBytes, args_.b, batch_, k, left_, schedule.n, full);
      lanes = max(ScalesA::CopyingLanes(args_.a, schedule.m),
                  ScalesB::CopyingLanes(args_.b, schedule.n));
      if (threadIdx.x % 32 < lanes) ArriveWhenCopied(full);
      __syncwarp();
    }
    if (lanes < 32 && ElectOne()) Arrive(full, 32 - lanes);
  }

 private:
  const Fp8Arguments& args_;
  const u32 scales_;
  int batch_, top_, left_;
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
