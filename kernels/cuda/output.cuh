// Writing results. If the host sets PARTIAL, they are floats that a reduce step will add up. It
// sets ALIGNED_ROWS if rows start at multiples of 16 bytes, and so end at such multiples too.

#pragma once

#include "kernels/cuda/common.cuh"

#if PARTIAL
using Result = float;
#else
using Result = OutputElement;
#endif

// Applies the bias and the activation to a complete accumulator.
INLINE float ApplyEpilogue(const Output& output, float sum, int column) {
  if constexpr (BIAS) {
    sum += ToFloat(As<const OutputElement>(output.bias)[min(column, output.n - 1)]);
  }
  return Activate(sum);
}

// The first result of one split and batch.
INLINE Result* OutputMatrix(const Output& output, int split, int batch) {
  return As<Result>(output.data) +
         (i64{split} * output.batch + batch) * output.m * output.row_stride;
}

// Applies the epilogue to `kCount` adjacent accumulators, and stores those inside the output.
// `column` is a multiple of kCount, which is 1, 2 or 4.
template <int kCount>
INLINE void Store(const Output& output, Result* matrix, int row, int column,
                  const float (&acc)[kCount]) {
  if (row >= output.m || column >= output.n) return;
  struct alignas(kCount * sizeof(Result)) Vector {
    Result at[kCount];
  } values;
  UNROLL for (int i = 0; i < kCount; ++i) {
    values.at[i] = FromFloat<Result>(ApplyEpilogue(output, acc[i], column + i));
  }
  Result* target = matrix + i64{row} * output.row_stride + column;
  if constexpr (ALIGNED_ROWS) {
    *reinterpret_cast<Vector*>(target) = values;
  } else {
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (column + i < output.n) target[i] = values.at[i];
    }
  }
}

// A tile of floats in shared memory, through which several warps or blocks reduce a split k.
template <int kRows, int kColumns>
struct ReductionTile {
  static constexpr int kPitch = (kColumns + 4) * sizeof(float);  // Padded against bank conflicts.
  static constexpr int kBytes = kRows * kPitch;

  static INLINE u32 Offset(int row, int column) { return row * kPitch + column * sizeof(float); }

  // Stores the sum of `parts` tiles at (row, column). `load(part, offset)` reads a float4 of one
  // of them. The caller is number `thread` of `threads` that share the work.
  template <int kMaxParts, class Load>
  static INLINE void AddAndStore(const Output& output, Result* matrix, int row, int column,
                                 int parts, int thread, int threads, Load load) {
    constexpr int kQuads = kColumns / 4;
    const int count = min(kRows, output.m - row) * kQuads;
#pragma unroll 2
    for (int i = thread; i < count; i += threads) {
      const int r = i / kQuads, c = i % kQuads * 4;
      // Every load must end in a store, or it could still be in flight when its block exits.
      if (column + c >= output.n) continue;
      float4 loaded[kMaxParts] = {}, sum = {};
      UNROLL for (int part = 0; part < kMaxParts; ++part) {
        if (part < parts) loaded[part] = load(part, Offset(r, c));
      }
      UNROLL for (const float4& part : loaded) sum = sum + part;
      Store(output, matrix, row + r, column + c, {sum.x, sum.y, sum.z, sum.w});
    }
  }
};
