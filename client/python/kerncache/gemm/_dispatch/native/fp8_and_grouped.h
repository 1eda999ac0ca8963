// Reads the operands of GEMMs with scales or groups. Our kernels take more than PyTorch's do on
// sm_90. That is left out here, so that a job which fails without us fails with us too.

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

// Whether the dimension `dense` is so, and the matrices' other strides are multiples of 16 bytes.
inline bool HasAlignedLines(const at::Tensor& tensor, int dense) {
  const int64_t vector = 16 / tensor.element_size(), pitch = tensor.stride(dense == -1 ? -2 : -1);
  return IsAligned(tensor) && tensor.stride(dense) == 1 && pitch >= tensor.size(dense) &&
         pitch % vector == 0 && (tensor.dim() == 2 || tensor.stride(0) % vector == 0);
}

inline bool AreFp8Operands(const at::Tensor& a, const at::Tensor& b, const Fp8Options& fp8) {
  return a.element_size() == 1 && HasAlignedLines(a, -1) && HasAlignedLines(b, -2) &&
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

inline Gemm ProductOf(KerncacheOperation operation, const at::Tensor& a, const at::Tensor& b,
                      const at::Tensor* bias, const at::Tensor* offsets, const Fp8Options* fp8,
                      Scaling scaling) {
  return {{.operation = operation,
           .groups = offsets ? offsets->numel() : 0,
           .scaling = scaling,
           .fast_accumulation = fp8 && fp8->fast_accumulation},
          a,
          b,
          bias,
          fp8 ? fp8->output_type : a.scalar_type(),
          fp8 ? &fp8->a_scales : nullptr,
          fp8 ? &fp8->b_scales : nullptr,
          offsets};
}

inline std::optional<Gemm> DescribeScaled(const at::Tensor& a, const at::Tensor& b,
                                          const at::Tensor* bias, const Fp8Options& fp8) {
  if (a.dim() != 2 || b.dim() != 2 || !AreFp8Operands(a, b, fp8)) {
    return std::nullopt;
  }
  const std::optional<Scaling> scaling = ScalingOf(fp8, a.size(0), b.size(1), a.size(1));
  const bool is_e5m2 = b.scalar_type() == at::kFloat8_e5m2;
  if (!scaling || (is_e5m2 && (a.scalar_type() == b.scalar_type() || scaling != kPerTensor)) ||
      (scaling == kPerRow && fp8.output_type != at::kBFloat16) ||
      (scaling == kPerBlock && (bias || fp8.fast_accumulation))) {
    return std::nullopt;
  }
  if (bias && (fp8.output_type == at::kFloat || bias->dim() != 1)) {
    return std::nullopt;
  }
  return ProductOf(kMatmul, a, b, bias, nullptr, &fp8, *scaling);
}

// `fp8` is null for 16-bit operands.
inline std::optional<Gemm> DescribeGrouped(const at::Tensor& a, const at::Tensor& b,
                                           const at::Tensor& offsets, const Fp8Options* fp8) {
  constexpr int64_t kMaxGroups = 1023;
  const int64_t groups = offsets.numel();
  const bool of_m = b.dim() == 3;
  if (a.dim() != 2 || (!of_m && b.dim() != 2) || !Matches(offsets, a, at::kInt) ||
      offsets.dim() != 1 || !offsets.is_contiguous() || groups > kMaxGroups ||
      b.size(-1) % 8 != 0) {  // PyTorch would pad the output's rows.
    return std::nullopt;
  }
  const KerncacheOperation operation = of_m ? kGroupsOfM : kGroupsOfK;
  if (fp8 == nullptr) {
    const bool fit = a.element_size() == 2 && (HasAlignedLines(b, -1) || HasAlignedLines(b, -2)) &&
                     (HasAlignedLines(a, -1) || (!of_m && HasAlignedLines(a, -2)));
    if (!fit) return std::nullopt;
    return ProductOf(operation, a, b, nullptr, &offsets, nullptr, kPerTensor);
  }
  const auto has = [](const at::Tensor& scales, at::IntArrayRef sizes) {
    return scales.sizes() == sizes && scales.is_contiguous();
  };
  const int64_t m = a.size(0), n = b.size(-1);
  const bool fit = AreFp8Operands(a, b, *fp8) && a.scalar_type() == at::kFloat8_e4m3fn &&
                   b.scalar_type() == a.scalar_type() && fp8->output_type == at::kBFloat16 &&
                   (of_m ? has(fp8->a_scales, {m}) && has(fp8->b_scales, {groups, n})
                         : has(fp8->a_scales, {groups * m}) && has(fp8->b_scales, {groups * n}));
  if (!fit) return std::nullopt;
  return ProductOf(operation, a, b, nullptr, &offsets, fp8, kPerRow);
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_FP8_AND_GROUPED_H_
