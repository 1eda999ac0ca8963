// Reading PyTorch's operands and switches into signatures. What is unusual or wrong gets none, and
// is PyTorch's to compute, or to complain about.

#ifndef KERNCACHE_DISPATCH_GEMMS_H_
#define KERNCACHE_DISPATCH_GEMMS_H_

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <torch/version.h>

#include <optional>

#include "interface.h"

#define KC_TORCH_VERSION (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

namespace kerncache {

// Without the model of the GPU, which is the signature's second field.
struct Gemm {
  Signature signature;
  OpenField open_field;
  const at::Tensor& a;
  const at::Tensor& b;
  const at::Tensor* bias;
  at::ScalarType output_type = a.scalar_type();
  const at::Tensor* a_scales = nullptr;
  const at::Tensor* b_scales = nullptr;
  const at::Tensor* offsets = nullptr;
};

// Returns a Problem.DataType, or 0.
inline int DataTypeOf(at::ScalarType type) {
  return type == at::kBFloat16 ? 1 : type == at::kHalf ? 2 : type == at::kFloat ? 3 : 0;
}
inline int DataTypeOf(const at::Tensor& tensor) { return DataTypeOf(tensor.scalar_type()); }

inline bool IsAligned(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
}

// A template, since later releases of torch have no named tensors.
template <typename Tensor>
bool HasNames(const Tensor& tensor) {
  if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
  return false;
}

// Whether `tensor` is plain numbers of this type, on the same GPU as `first`.
inline bool Matches(const at::Tensor& tensor, const at::Tensor& first, at::ScalarType type) {
  return tensor.scalar_type() == type && tensor.device() == first.device() && tensor.numel() > 0 &&
         !tensor.is_neg() && !HasNames(tensor);
}
inline bool Matches(const at::Tensor& tensor, const at::Tensor& first) {
  return Matches(tensor, first, first.scalar_type());
}

inline bool AllowsTf32([[maybe_unused]] Operation operation) {
  if (at::NoTF32Guard::should_disable_tf32()) return false;
  const at::Context& context = at::globalContext();
#if KC_TORCH_VERSION >= 210
  return context.float32Precision(at::Float32Backend::CUDA, operation == kMatmul
                                                                ? at::Float32Op::MATMUL
                                                                : at::Float32Op::CONV) ==
         at::Float32Precision::TF32;
#elif KC_TORCH_VERSION == 209
  return context.float32Precision("cuda", operation == kMatmul ? "matmul" : "conv") == "tf32";
#else
  return operation == kMatmul ? context.allowTF32CuBLAS() : context.allowTF32CuDNN();
#endif
}

// Returns whether cuBLAS may round its operands or partial sums, or nothing if the job has
// forbidden it to split K, which our kernels might.
inline std::optional<bool> MayLosePrecision(at::ScalarType type) {
  if (type == at::kFloat) return AllowsTf32(kMatmul);
  const at::Context& context = at::globalContext();
  const auto option =
      type == at::kHalf ? context.allowFP16ReductionCuBLAS() : context.allowBF16ReductionCuBLAS();
#if KC_TORCH_VERSION >= 210
  using Option = at::CuBLASReductionOption;
  if (option == Option::DisallowReducedPrecisionDisallowSplitK) return std::nullopt;
  return option == Option::AllowReducedPrecisionWithSplitK;
#else
  return option;
#endif
}

// Whether it is one dense row, perhaps repeated.
inline bool IsBias(const at::Tensor& bias, int64_t m, int64_t n) {
  const bool one_row =
      bias.dim() == 1 ||
      (bias.dim() == 2 && (bias.size(0) == 1 || (bias.size(0) == m && bias.stride(0) == 0)));
  return one_row && bias.size(-1) == n && (n == 1 || bias.stride(-1) == 1);
}

// `dimensions` is 2 for mm and 3 for bmm.
inline std::optional<Gemm> DescribeMatmul(int dimensions, const at::Tensor& a, const at::Tensor& b,
                                          const at::Tensor* bias) {
  if (DataTypeOf(a) == 0 || a.dim() != dimensions || b.dim() != dimensions || !Matches(a, a) ||
      !Matches(b, a) || a.size(-1) != b.size(-2) || (dimensions == 3 && a.size(0) != b.size(0))) {
    return std::nullopt;
  }
  const int64_t batch = dimensions == 3 ? a.size(0) : 1;
  const int64_t m = a.size(-2), n = b.size(-1), k = a.size(-1);
  const std::optional<bool> may_lose_precision = MayLosePrecision(a.scalar_type());
  if (!may_lose_precision || (bias && !(Matches(*bias, a) && IsBias(*bias, m, n)))) {
    return std::nullopt;
  }

  // The number of tokens is m in a forward pass, and k in a weight gradient.
  OpenField open_field = kNoField;
  if (batch == 1 && a.stride(-1) == 1) {
    open_field = kFieldM;
  } else if (batch == 1 && a.stride(-2) == 1 && b.stride(-1) == 1 && a.element_size() == 2) {
    open_field = kFieldK;
  }
  // A lone row has any stride, and with this one it falls into the range of a dense matrix.
  const int64_t a_row_stride = m == 1 && open_field == kFieldM ? k : a.stride(-2);
  return Gemm{
      {kMatmul, 0, DataTypeOf(a), *may_lose_precision, batch, m, n, k, batch > 1 ? a.stride(0) : 0,
       a_row_stride, a.stride(-1), !IsAligned(a), batch > 1 ? b.stride(0) : 0, b.stride(-2),
       b.stride(-1), !IsAligned(b), bias != nullptr, 0},
      open_field,
      a,
      b,
      bias};
}

// That of the gradients which cuDNN would return.
inline at::MemoryFormat ConvFormat(const at::Tensor& input, const at::Tensor& weight) {
  constexpr at::MemoryFormat kLast = at::MemoryFormat::ChannelsLast;
  const bool last =
      input.suggest_memory_format() == kLast || weight.suggest_memory_format() == kLast;
  return last ? kLast : at::MemoryFormat::Contiguous;
}

inline std::optional<Gemm> DescribeWeightGrad(const at::Tensor& gradient, const at::Tensor& input,
                                              const at::Tensor& weight, at::IntArrayRef stride,
                                              at::IntArrayRef padding, at::IntArrayRef dilation) {
  if (DataTypeOf(input) == 0 || stride.size() != 2 || padding.size() != 2 || dilation.size() != 2) {
    return std::nullopt;
  }
  for (const at::Tensor* tensor : {&gradient, &input, &weight}) {
    if (tensor->dim() != 4 || !Matches(*tensor, input)) return std::nullopt;
  }
  const at::MemoryFormat format = ConvFormat(input, weight);
  if (!input.is_contiguous(format) || !gradient.is_contiguous(format) || !IsAligned(input) ||
      !IsAligned(gradient) || gradient.size(0) != input.size(0) ||
      gradient.size(1) != weight.size(0) || input.size(1) != weight.size(1)) {
    return std::nullopt;
  }
  for (const int i : {0, 1}) {
    const int64_t spare =
        input.size(2 + i) + 2 * padding[i] - dilation[i] * (weight.size(2 + i) - 1) - 1;
    if (stride[i] < 1 || gradient.size(2 + i) != spare / stride[i] + 1) return std::nullopt;
  }
  const bool tf32 = input.scalar_type() == at::kFloat && AllowsTf32(kConvWeightGrad);
  return Gemm{
      {kConvWeightGrad, 0, DataTypeOf(input), tf32, input.size(0), input.size(2), input.size(3),
       input.size(1), weight.size(0), weight.size(2), weight.size(3), stride[0], stride[1],
       padding[0], padding[1], dilation[0], dilation[1], format == at::MemoryFormat::ChannelsLast},
      kNoField,
      gradient,
      input,
      nullptr};
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_GEMMS_H_
