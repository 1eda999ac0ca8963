// An epilogue, for one element. The host defines its statements as EPILOGUE, the kinds of its
// inputs as LOADS, the number of its outputs as STORES, and SUMS_COLUMNS.

#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/fused/arguments.h"

// In the order of EpilogueStep.Operation.
enum Load { kNoLoad, kTile, kRow, kColumn };

INLINE constexpr Load LoadOf(int input) {
  constexpr int kLoads[kMaxLoads] = {LOADS};
  return static_cast<Load>(kLoads[input]);
}

struct Results {
  float stores[STORES];
  float term;  // Of its column's sum.
};

namespace steps {

INLINE float Add(float a, float b) { return a + b; }
INLINE float Subtract(float a, float b) { return a - b; }
INLINE float Multiply(float a, float b) { return a * b; }
INLINE float Divide(float a, float b) { return __fdividef(a, b); }
INLINE float Maximum(float a, float b) { return a > b || a != a ? a : b; }  // Keeps a NaN.
INLINE float IfPositive(float x, float a, float b) { return x > 0 ? a : b; }
INLINE float Exp(float x) { return __expf(x); }
INLINE float Erf(float x) { return erff(x); }
INLINE float Tanh(float x) { return tanhf(x); }
INLINE float Sigmoid(float x) { return TimesSigmoid(1, x); }
INLINE float Rounding(float x) { return ToFloat(FromFloat<OutputElement>(x)); }

// `v0` is the element of A x B.
INLINE Results Apply([[maybe_unused]] float v0, [[maybe_unused]] const float (&inputs)[kMaxLoads]) {
  Results results = {};
  EPILOGUE
  return results;
}

}  // namespace steps
