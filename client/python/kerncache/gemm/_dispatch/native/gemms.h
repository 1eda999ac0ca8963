// Reads PyTorch's operands and switches for the launcher, which says whether they are eligible.

#ifndef KERNCACHE_DISPATCH_GEMMS_H_
#define KERNCACHE_DISPATCH_GEMMS_H_

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <c10/core/AutogradState.h>
#include <torch/version.h>

#include <algorithm>
#include <array>

#include "interface.h"

#define KC_TORCH_VERSION (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR)

// Its header takes seconds to compile.
namespace torch::autograd {
TORCH_API int get_current_graph_task_id();
}

namespace kerncache {

struct Gemm {
  KerncacheCall call;  // Without its tensors and switches.
  const at::Tensor& a;
  const at::Tensor& b;
  const at::Tensor* bias = nullptr;
  at::ScalarType output_type = a.scalar_type();
  const at::Tensor* a_scales = nullptr;
  const at::Tensor* b_scales = nullptr;
  const at::Tensor* offsets = nullptr;
};

// Returns a Problem.DataType, or 0.
inline int DataTypeOf(at::ScalarType type) {
  constexpr std::array kTypes = {at::kBFloat16, at::kHalf, at::kFloat, at::kFloat8_e4m3fn,
                                 at::kFloat8_e5m2};
  const auto found = std::ranges::find(kTypes, type);
  return found == kTypes.end() ? 0 : found - kTypes.begin() + 1;
}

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

inline KerncacheTensor LayoutOf(const at::Tensor& tensor, const at::Tensor& first) {
  KerncacheTensor layout = {};
  if (tensor.dim() > 4 || !Matches(tensor, first, tensor.scalar_type())) return layout;
  layout = {tensor.const_data_ptr(), DataTypeOf(tensor.scalar_type()), tensor.dim()};
  std::ranges::copy(tensor.sizes(), layout.sizes);
  std::ranges::copy(tensor.strides(), layout.strides);
  return layout;
}

inline int Fp32Switches([[maybe_unused]] bool is_conv) {
  if (at::NoTF32Guard::should_disable_tf32()) return 0;
  const at::Context& context = at::globalContext();
#if KC_TORCH_VERSION >= 210
  using Precision = at::Float32Precision;
  const Precision precision = context.float32Precision(
      at::Float32Backend::CUDA, is_conv ? at::Float32Op::CONV : at::Float32Op::MATMUL);
  if (precision == Precision::TF32) return kAllowTf32;
  return precision == Precision::NONE || precision == Precision::IEEE ? 0 : kOtherArithmetic;
#elif KC_TORCH_VERSION == 209
  return context.float32Precision("cuda", is_conv ? "conv" : "matmul") == "tf32" ? kAllowTf32 : 0;
#else
  return (is_conv ? context.allowTF32CuDNN() : context.allowTF32CuBLAS()) ? kAllowTf32 : 0;
#endif
}

inline int HalfSwitches(at::ScalarType type) {
  const at::Context& context = at::globalContext();
  if (type == at::kHalf && context.allowFP16AccumulationCuBLAS()) return kOtherArithmetic;
  const auto option =
      type == at::kHalf ? context.allowFP16ReductionCuBLAS() : context.allowBF16ReductionCuBLAS();
#if KC_TORCH_VERSION >= 210
  using Option = at::CuBLASReductionOption;
  if (option == Option::DisallowReducedPrecisionDisallowSplitK) return kOtherArithmetic;
  return option == Option::AllowReducedPrecisionWithSplitK ? kAllowReducedPrecisionReduction : 0;
#else
  return option ? kAllowReducedPrecisionReduction : 0;
#endif
}

inline int SwitchesFor(bool is_conv, at::ScalarType type) {
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() || (is_conv && context.deterministicCuDNN())) {
    return kDeterministicOnly;
  }
  if (is_conv && !context.userEnabledCuDNN()) return kOtherArithmetic;
  return type == at::kFloat ? Fp32Switches(is_conv) : is_conv ? 0 : HalfSwitches(type);
}

inline KerncacheRefusal Describe(const Gemm& p, KerncacheGemm& described) {
  const KerncacheTensor a = LayoutOf(p.a, p.a), b = LayoutOf(p.b, p.a);
  const KerncacheTensor bias = p.bias ? LayoutOf(*p.bias, p.a) : KerncacheTensor{};
  KerncacheCall call = p.call;
  call.switches = SwitchesFor(call.operation == kConvWeightGrad, p.a.scalar_type());
  call.a = &a;
  call.b = &b;
  call.bias = p.bias ? &bias : nullptr;
  call.output_type = DataTypeOf(p.output_type);
  return kerncache_describe(&call, &described);
}

// Returns a KerncachePhase.
inline int PhaseOf(const Gemm& p) {
  if (const int task = torch::autograd::get_current_graph_task_id(); task != -1) {
    return kBackward + task;
  }
  const c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
  if (autograd.get_grad_mode()) {
    return p.a.requires_grad() || p.b.requires_grad() ? kRecording : kGradMode;
  }
  // Compiled and checkpointed code runs within an autograd.Function. That switches forward-mode
  // gradients off too, which no_grad() does not.
  return autograd.get_fw_grad_mode() || autograd.get_inference_mode() ? kNoGrad : kRecording;
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_GEMMS_H_
