// Writing results. If the host sets PARTIAL, they are floats that a reduce step will add up. It
// sets ALIGNED_ROWS if rows start at multiples of 16 bytes, and so end at such multiples too.

#pragma once

#include "common.cuh"

#if PARTIAL
using Result = float;
#else
using Result = Element;
#endif

// Applies the bias and the activation to a whole sum.
INLINE float Finish(const Output& output, float sum, int column) {
  if constexpr (BIAS) sum += ToFloat(As<const Element>(output.bias)[min(column, output.n - 1)]);
  return Activate(sum);
}

// The first result of one split and batch.
INLINE Result* Plane(const Output& output, int split, int batch) {
  return As<Result>(output.data) +
         (i64{split} * output.batch + batch) * output.m * output.row_stride;
}

// Finishes and stores those of `kCount` sums, side by side in a row, that lie inside the output.
// `column` is a multiple of kCount, which is 1, 2 or 4.
template <int kCount>
INLINE void Store(const Output& output, Result* plane, int row, int column,
                  const float (&sums)[kCount]) {
  if (row >= output.m || column >= output.n) return;
  struct alignas(kCount * sizeof(Result)) Run {
    Result at[kCount];
  } run;
  UNROLL for (int i = 0; i < kCount; ++i) {
    run.at[i] = FromFloat<Result>(Finish(output, sums[i], column + i));
  }
  Result* target = plane + i64{row} * output.row_stride + column;
  if constexpr (ALIGNED_ROWS) {
    *reinterpret_cast<Run*>(target) = run;
  } else {
    UNROLL for (int i = 0; i < kCount; ++i) {
      if (column + i < output.n) target[i] = run.at[i];
    }
  }
}

// A tile of floats in shared memory, through which several warps or blocks add up their sums.
template <int kRows, int kColumns>
struct SumTile {
  static constexpr int kPitch = (kColumns + 4) * sizeof(float);  // Padded against bank conflicts.
  static constexpr int kBytes = kRows * kPitch;

  static INLINE u32 Offset(int row, int column) { return row * kPitch + column * sizeof(float); }

  // Stores the sum of `parts` tiles at (row, column). `load(part, offset)` reads a float4 of one
  // of them. The caller is number `thread` of `threads` that share the work.
  template <int kMaxParts, class Load>
  static INLINE void AddAndStore(const Output& output, Result* plane, int row, int column,
                                 int parts, int thread, int threads, Load load) {
    constexpr int kQuads = kColumns / 4;
    const int count = min(kRows, output.m - row) * kQuads;
#pragma unroll 2
    for (int i = thread; i < count; i += threads) {
      const int r = i / kQuads, c = i % kQuads * 4;
      // Every load must end in a store, or it could still be under way when its block leaves.
      if (column + c >= output.n) continue;
      float4 loaded[kMaxParts] = {}, sum = {};
      UNROLL for (int part = 0; part < kMaxParts; ++part) {
        if (part < parts) loaded[part] = load(part, Offset(r, c));
      }
      UNROLL for (const float4& part : loaded) sum = sum + part;
      Store(output, plane, row + r, column + c, {sum.x, sum.y, sum.z, sum.w});
    }
  }
};
