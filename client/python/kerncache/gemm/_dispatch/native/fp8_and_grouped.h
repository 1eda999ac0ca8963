// The signatures of GEMMs with scales or groups. They cover only what PyTorch's own kernels take
// on sm_90, so that a job which fails without us fails with us too.

#ifndef KERNCACHE_DISPATCH_FP8_AND_GROUPED_H_
#define KERNCACHE_DISPATCH_FP8_AND_GROUPED_H_

#include <optional>

#include "gemms.h"

namespace kerncache {

// As in Matmul.Fp8.
enum Scaling { kPerTensor, kPerRow, kPerBlock };

struct Fp8Options {
  const at::Tensor& a_scales;
  const at::Tensor& b_scales;
  at::ScalarType output_type;
  bool fast_accumulation;
};

// Returns a Problem.DataType, or 0.
inline int Fp8TypeOf(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type();
  return type == at::kFloat8_e4m3fn ? 4 : type == at::kFloat8_e5m2 ? 5 : 0;
}

// Whether the dimension `dense` is so, and the matrices' other strides are multiples of 16 bytes.
inline bool HasAlignedLines(const at::Tensor& tensor, int dense) {
  const int64_t vector = 16 / tensor.element_size(), pitch = tensor.stride(dense == -1 ? -2 : -1);
  return IsAligned(tensor) && tensor.stride(dense) == 1 && pitch >= tensor.size(dense) &&
         pitch % vector == 0 && (tensor.dim() == 2 || tensor.stride(0) % vector == 0);
}

inline bool AreFp8Operands(const at::Tensor& a, const at::Tensor& b, const Fp8Options& fp8) {
  return Fp8TypeOf(a) != 0 && Fp8TypeOf(b) != 0 && Matches(a, a) &&
         Matches(b, a, b.scalar_type()) && HasAlignedLines(a, -1) && HasAlignedLines(b, -2) &&
         a.size(1) % 16 == 0 && b.size(-1) % 16 == 0 && Matches(fp8.a_scales, a, at::kFloat) &&
         Matches(fp8.b_scales, a, at::kFloat);
}

inline bool IsColumnMajor(const at::Tensor& scales, int64_t rows, int64_t columns) {
  return scales.sizes() == at::IntArrayRef{rows, columns} && (rows == 1 || scales.stride(0) == 1) &&
         (columns == 1 || scales.stride(1) == rows);
}

inline std::optional<Scaling> ScalingOf(const Fp8Options& fp8, int64_t m, int64_t n, int64_t k) {
  const at::Tensor &a = fp8.a_scales, &b = fp8.b_scales;
  if (a.numel() == 1 && b.numel() == 1) return kPerTensor;
  if (IsColumnMajor(a, m, 1) && IsColumnMajor(b, 1, n)) return kPerRow;
  // cuBLAS reads each column of block scales as if it were padded to four.
  if (m % 4 == 0 && k % 512 == 0 && n % 128 == 0 && IsColumnMajor(a, m, k / 128) &&
      IsColumnMajor(b, k / 128, n / 128) && KC_TORCH_VERSION >= 209) {
    return kPerBlock;
  }
  return std::nullopt;
}

inline Gemm ProductOf(Operation operation, const at::Tensor& a, const at::Tensor& b,
                      const at::Tensor* bias, const at::Tensor* offsets, const Fp8Options* fp8,
                      Scaling scaling) {
  const at::ScalarType output_type = fp8 ? fp8->output_type : a.scalar_type();
  const bool is_tn = a.stride(0) == 1 && b.stride(1) == 1;
  return {
      {operation, 0, fp8 ? Fp8TypeOf(a) : DataTypeOf(a), Fp8TypeOf(b),
       offsets ? offsets->numel() : 0, a.size(0), b.size(-1), a.size(1), DataTypeOf(output_type),
       a.stride(0), a.stride(1), scaling, b.dim() == 3 ? b.stride(0) : 0, b.stride(-2),
       b.stride(-1), fp8 && fp8->fast_accumulation, bias != nullptr, 0},
      operation != kGroupsOfK ? kFieldM
      : is_tn                 ? kFieldK
                              : kNoField,
      a,
      b,
      bias,
      output_type,
      fp8 ? &fp8->a_scales : nullptr,
      fp8 ? &fp8->b_scales : nullptr,
      offsets};
}

inline std::optional<Gemm> DescribeScaled(const at::Tensor& a, const at::Tensor& b,
                                          const at::Tensor* bias, const Fp8Options& fp8) {
  if (a.dim() != 2 || b.dim() != 2 || a.size(1) != b.size(0) || !AreFp8Operands(a, b, fp8) ||
      DataTypeOf(fp8.output_type) == 0) {
    return std::nullopt;
  }
  const std::optional<Scaling> scaling = ScalingOf(fp8, a.size(0), b.size(1), a.size(1));
  const bool is_e5m2 = b.scalar_type() == at::kFloat8_e5m2;
  if (!scaling || (is_e5m2 && (Fp8TypeOf(a) == Fp8TypeOf(b) || scaling != kPerTensor)) ||
      (scaling == kPerRow && fp8.output_type != at::kBFloat16) ||
      (scaling == kPerBlock && (bias || fp8.fast_accumulation))) {
    return std::nullopt;
  }
  if (bias && !(fp8.output_type != at::kFloat && Matches(*bias, a, fp8.output_type) &&
                bias->dim() == 1 && IsBias(*bias, 1, b.size(1)))) {
    return std::nullopt;
  }
  return ProductOf(kScaled, a, b, bias, nullptr, &fp8, *scaling);
}

// `fp8` is null for 16-bit operands.
inline std::optional<Gemm> DescribeGrouped(const at::Tensor& a, const at::Tensor& b,
                                           const at::Tensor& offsets, const Fp8Options* fp8) {
  constexpr int64_t kMaxGroups = 1023;
  const int64_t groups = offsets.numel();
  const bool of_m = b.dim() == 3;
  if (a.dim() != 2 || (of_m ? b.size(0) != groups : b.dim() != 2) || a.size(1) != b.size(-2) ||
      !Matches(offsets, a, at::kInt) || offsets.dim() != 1 || !offsets.is_contiguous() ||
      groups > kMaxGroups || b.size(-1) % 8 != 0) {  // PyTorch would pad the output's rows.
    return std::nullopt;
  }
  const Operation operation = of_m ? kGroupsOfM : kGroupsOfK;
  if (fp8 == nullptr) {
    const bool fit = a.element_size() == 2 && DataTypeOf(a) != 0 && Matches(a, a) &&
                     Matches(b, a) && (HasAlignedLines(b, -1) || HasAlignedLines(b, -2)) &&
                     (HasAlignedLines(a, -1) || (!of_m && HasAlignedLines(a, -2)));
    if (!fit) return std::nullopt;
    return ProductOf(operation, a, b, nullptr, &offsets, nullptr, kPerTensor);
  }
  const auto has = [](const at::Tensor& scales, at::IntArrayRef sizes) {
    return scales.sizes() == sizes && scales.is_contiguous();
  };
  const int64_t m = a.size(0), n = b.size(-1);
  const bool fit = AreFp8Operands(a, b, *fp8) && a.scalar_type() == at::kFloat8_e4m3fn &&
                   Matches(b, a) && fp8->output_type == at::kBFloat16 &&
                   (of_m ? has(fp8->a_scales, {m}) && has(fp8->b_scales, {groups, n})
                         : has(fp8->a_scales, {groups * m}) && has(fp8->b_scales, {groups * n}));
  if (!fit) return std::nullopt;
  return ProductOf(operation, a, b, nullptr, &offsets, fp8, kPerRow);
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_FP8_AND_GROUPED_H_
