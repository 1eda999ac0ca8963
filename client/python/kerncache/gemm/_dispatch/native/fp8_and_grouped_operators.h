// What takes the place of PyTorch's kernels for GEMMs with scales or groups.

#ifndef KERNCACHE_DISPATCH_FP8_AND_GROUPED_OPERATORS_H_
#define KERNCACHE_DISPATCH_FP8_AND_GROUPED_OPERATORS_H_

#include <ATen/ops/_grouped_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_grouped_mm_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_cuda_dispatch.h>
#include <torch/library.h>

#include <optional>

#include "fp8_and_grouped.h"
#include "serve.h"

#if KC_TORCH_VERSION >= 210
#include <ATen/BlasBackend.h>
#include <ATen/ops/_scaled_grouped_mm_v2_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_v2_cuda_dispatch.h>
#include <ATen/ops/_scaled_mm_v2_ops.h>
#endif

namespace kerncache {

using at::Tensor;
using MaybeTensor = const std::optional<Tensor>&;
using MaybeType = std::optional<at::ScalarType>;

inline const Tensor* Given(MaybeTensor tensor) {
  return tensor && tensor->defined() ? &*tensor : nullptr;
}

inline bool ServeFp8OrGrouped(const std::optional<Gemm>& p, Tensor& output,
                              const Baseline& baseline) {
  return p ? ServeMatmul(*p, output, baseline) : Refuse(kUnusualOperands);
}

inline Tensor ScaledMm(const Tensor& a, const Tensor& b, const Tensor& a_scales,
                       const Tensor& b_scales, MaybeTensor bias, MaybeTensor result_scale,
                       MaybeType type, bool fast) {
  const auto theirs = [&] {
    return at::cuda::_scaled_mm(a, b, a_scales, b_scales, bias, result_scale, type, fast);
  };
  const Fp8Options fp8 = {a_scales, b_scales, type.value_or(a.scalar_type()), fast};
  const auto gemm = Given(result_scale) ? std::nullopt : DescribeScaled(a, b, Given(bias), fp8);
  if (Tensor output; ServeFp8OrGrouped(gemm, output, theirs)) return output;
  return theirs();
}

inline Tensor& ScaledMmOut(const Tensor& a, const Tensor& b, const Tensor& a_scales,
                           const Tensor& b_scales, MaybeTensor bias, MaybeTensor result_scale,
                           MaybeType type, bool fast, Tensor& output) {
  const auto theirs = [&]() -> Tensor& {
    return at::cuda::_scaled_mm_out(output, a, b, a_scales, b_scales, bias, result_scale, type,
                                    fast);
  };
  const Fp8Options fp8 = {a_scales, b_scales, type.value_or(output.scalar_type()), fast};
  const auto gemm = Given(result_scale) ? std::nullopt : DescribeScaled(a, b, Given(bias), fp8);
  return ServeFp8OrGrouped(gemm, output, theirs) ? output : theirs();
}

inline Tensor GroupedMm(const Tensor& a, const Tensor& b, MaybeTensor offsets, MaybeTensor bias,
                        MaybeType type) {
  const auto theirs = [&] { return at::cuda::_grouped_mm(a, b, offsets, bias, type); };
  const bool plain = Given(offsets) && !bias && (!type || type == a.scalar_type());
  const auto gemm = plain ? DescribeGrouped(a, b, *offsets, nullptr) : std::nullopt;
  if (Tensor output; ServeFp8OrGrouped(gemm, output, theirs)) return output;
  return theirs();
}

inline Tensor ScaledGroupedMm(const Tensor& a, const Tensor& b, const Tensor& a_scales,
                              const Tensor& b_scales, MaybeTensor offsets, MaybeTensor bias,
                              MaybeTensor result_scale, MaybeType type, bool fast) {
  const auto theirs = [&] {
    return at::cuda::_scaled_grouped_mm(a, b, a_scales, b_scales, offsets, bias, result_scale, type,
                                        fast);
  };
  const Fp8Options fp8 = {a_scales, b_scales, type.value_or(at::kBFloat16), fast};
  const bool plain = Given(offsets) && !bias && !result_scale;
  const auto gemm = plain ? DescribeGrouped(a, b, *offsets, &fp8) : std::nullopt;
  if (Tensor output; ServeFp8OrGrouped(gemm, output, theirs)) return output;
  return theirs();
}

#if KC_TORCH_VERSION >= 210
// The operators behind F.scaled_mm and F.scaled_grouped_mm. Their caller names a recipe for each
// tensor of scales, where the others go by its shape.

using Ints = at::IntArrayRef;
// Its type differs between releases.
using ScaleList = c10::guts::typelist::element_t<
    2, c10::guts::function_traits<at::_ops::_scaled_mm_v2::schema>::parameter_types>;

struct ScaleRecipe {
  bool Is(at::blas::ScalingType type) const {
    const bool is_plain = swizzles.empty() || (swizzles.size() == 1 && swizzles[0] == 0);
    return is_plain && tensors.size() == 1 && types.equals({static_cast<int64_t>(type)});
  }

  ScaleList tensors;
  Ints types, swizzles;
};

inline std::optional<Scaling> ScalingOf(const ScaleRecipe& a, const ScaleRecipe& b) {
  using enum at::blas::ScalingType;
  if (a.Is(TensorWise) && b.Is(TensorWise)) return kPerTensor;
  if (a.Is(RowWise) && b.Is(RowWise)) return kPerRow;
  if (a.Is(BlockWise1x128) && b.Is(BlockWise128x128)) return kPerBlock;
  return std::nullopt;
}

inline Tensor ScaledMmV2(const Tensor& a, const Tensor& b, ScaleList a_scales, Ints a_types,
                         Ints a_swizzles, ScaleList b_scales, Ints b_types, Ints b_swizzles,
                         MaybeTensor bias, MaybeType type, Ints contracted, bool fast) {
  const auto theirs = [&] {
    return at::cuda::_scaled_mm_v2(a, b, a_scales, a_types, a_swizzles, b_scales, b_types,
                                   b_swizzles, bias, type, contracted, fast);
  };
  const auto named = ScalingOf({a_scales, a_types, a_swizzles}, {b_scales, b_types, b_swizzles});
  const auto gemm = [&]() -> std::optional<Gemm> {
    if (!named || !contracted.empty() || a.dim() != 2 || b.dim() != 2) return std::nullopt;
    const Fp8Options fp8 = {a_scales.front(), b_scales.front(), type.value_or(a.scalar_type()),
                            fast};
    if (named != ScalingOf(fp8, a.size(0), b.size(1), a.size(1))) return std::nullopt;
    return DescribeScaled(a, b, Given(bias), fp8);
  }();
  if (Tensor output; ServeFp8OrGrouped(gemm, output, theirs)) return output;
  return theirs();
}

inline Tensor ScaledGroupedMmV2(const Tensor& a, const Tensor& b, ScaleList a_scales, Ints a_types,
                                Ints a_swizzles, ScaleList b_scales, Ints b_types, Ints b_swizzles,
                                MaybeTensor offsets, MaybeTensor bias, MaybeType type,
                                Ints contracted, bool fast) {
  const auto theirs = [&] {
    return at::cuda::_scaled_grouped_mm_v2(a, b, a_scales, a_types, a_swizzles, b_scales, b_types,
                                           b_swizzles, offsets, bias, type, contracted, fast);
  };
  const auto named = ScalingOf({a_scales, a_types, a_swizzles}, {b_scales, b_types, b_swizzles});
  const auto gemm = [&]() -> std::optional<Gemm> {
    if (named != kPerRow || !contracted.empty() || !Given(offsets) || bias) return std::nullopt;
    const Fp8Options fp8 = {a_scales.front(), b_scales.front(), type.value_or(at::kBFloat16), fast};
    return DescribeGrouped(a, b, *offsets, &fp8);
  }();
  if (Tensor output; ServeFp8OrGrouped(gemm, output, theirs)) return output;
  return theirs();
}
#endif

inline void ReplaceFp8AndGrouped(torch::Library& library) {
  library.impl("_scaled_mm", TORCH_FN(ScaledMm));
  library.impl("_scaled_mm.out", TORCH_FN(ScaledMmOut));
  library.impl("_grouped_mm", TORCH_FN(GroupedMm));
  library.impl("_scaled_grouped_mm", TORCH_FN(ScaledGroupedMm));
#if KC_TORCH_VERSION >= 210
  library.impl("_scaled_mm_v2", TORCH_FN(ScaledMmV2));
  library.impl("_scaled_grouped_mm_v2", TORCH_FN(ScaledGroupedMmV2));
#endif
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_FP8_AND_GROUPED_OPERATORS_H_
