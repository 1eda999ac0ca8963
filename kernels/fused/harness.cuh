// What the tuner needs to check and time an epilogue. kernels/cuda/harness.cu includes this.

#pragma once

#include "kernels/fused/steps.cuh"

struct alignas(16) Eight {
  OutputElement at[8];
};

// Calls visit(index, inputs, terms) for each eight adjacent elements of the output. It adds each
// one's term to `terms`, which then go to the columns' sums.
template <class Visit>
INLINE void ForEachEight(const UnfusedArguments& args, Visit visit) {
  constexpr int kRows = SUMS_COLUMNS ? 32 : 1;
  const u32 eights = args.n / 8;
  ForEachIndex(i64{CeilDiv(args.m, kRows)} * eights, [&](i64 i) {
    const int top = i / eights * kRows, eight = i % eights;
    float terms[8] = {};
#pragma unroll 4
    for (int row = top; row < min(top + kRows, args.m); ++row) {
      const i64 index = i64{row} * eights + eight;
      float inputs[8][kMaxLoads] = {};
      UNROLL for (int input = 0; input < kMaxLoads && LoadOf(input) != kNoLoad; ++input) {
        const Address data = args.inputs[input];
        if (LoadOf(input) == kColumn) {
          UNROLL for (int j = 0; j < 8; ++j) inputs[j][input] = As<float>(data)[row];
        } else {
          const Eight loaded = As<Eight>(data)[LoadOf(input) == kTile ? index : eight];
          UNROLL for (int j = 0; j < 8; ++j) inputs[j][input] = ToFloat(loaded.at[j]);
        }
      }
      visit(index, inputs, terms);
    }
    UNROLL for (int j = 0; j < 8 * SUMS_COLUMNS; ++j) {
      atomicAdd(As<float>(args.column_sums) + eight * 8 + j, terms[j]);
    }
  });
}

// The separate pass that follows cuBLAS, like the one that a compiler would make. It finds A x B in
// the first output.
extern "C" __global__ void apply_epilogue(const UnfusedArguments args) {
  ForEachEight(args, [&](i64 index, const auto& inputs, float(&terms)[8]) {
    const Eight product = As<Eight>(args.outputs[0])[index];
    Eight outputs[STORES];
    UNROLL for (int j = 0; j < 8; ++j) {
      const Results results = steps::Apply(ToFloat(product.at[j]), inputs[j]);
      UNROLL for (int i = 0; i < STORES; ++i) {
        outputs[i].at[j] = FromFloat<OutputElement>(results.stores[i]);
      }
      terms[j] += results.term;
    }
    UNROLL for (int i = 0; i < STORES; ++i) As<Eight>(args.outputs[i])[index] = outputs[i];
  });
}

// Whether a stored value is close to what lies between two right ones. Random inputs can give a
// result that has no finite value in the output's type, and then anything will do.
INLINE bool IsBetween(float value, float a, float b, float tolerance) {
  const float largest = max(fabsf(a), fabsf(b)), slack = tolerance * (1 + largest);
  const bool is_finite = a - a == 0 && b - b == 0 && largest < 6e4f;
  return !is_finite || (value >= min(a, b) - slack && value <= max(a, b) + slack);
}

// Sets the flag if an output does not follow from the `reference`. An epilogue may jump, so it is
// applied on both sides of that.
extern "C" __global__ void compare_epilogue(const UnfusedArguments args) {
  ForEachEight(args, [&](i64 index, const auto& inputs, float(&terms)[8]) {
#pragma unroll 1
    for (int j = 0; j < 8; ++j) {
      const float product = As<float>(args.reference)[index * 8 + j];
      const Results low = steps::Apply(product - 1e-3f, inputs[j]);
      const Results high = steps::Apply(product + 1e-3f, inputs[j]);
      UNROLL for (int i = 0; i < STORES; ++i) {
        const float value = ToFloat(As<Eight>(args.outputs[i])[index].at[j]);
        if (!IsBetween(value, low.stores[i], high.stores[i], args.tolerance)) {
          atomicOr(As<u32>(args.flag), 1);
        }
      }
      terms[j] += steps::Apply(product, inputs[j]).term;
    }
  });
}
