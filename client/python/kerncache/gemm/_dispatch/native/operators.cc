// Replaces PyTorch's CUDA kernels for mm, addmm, bmm, their scaled and grouped forms, and a
// convolution's weight gradient. Eager code, autograd and Inductor's generated code all end there,
// below autocast and every mode.
//
// Nothing here waits or talks to the daemon. A GEMM either has a plan in the table, or is
// counted and passed on to the kernel that was replaced.

#define TORCH_ASSERT_ONLY_METHOD_OPERATORS

#include <ATen/DeviceGuard.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <torch/library.h>

#include <memory>
#include <optional>

#include "fp8_and_grouped_operators.h"
#include "gemms.h"
#include "serve.h"

namespace kerncache {
namespace {

using at::Tensor;

// `dimensions` is 2 for mm and 3 for bmm. FP8 is for the operators that take scales.
bool ServeDense(int dimensions, const Tensor& a, const Tensor& b, const Tensor* bias,
                Tensor& output) {
  if (a.dim() != dimensions || a.element_size() == 1) return Refuse(kUnusualOperands);
  return ServeMatmul({{.operation = kMatmul}, a, b, bias}, output);
}

bool ServeAddmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                const at::Scalar& alpha, Tensor& output) {
  const bool adds_rows = bias.dim() == 2 && bias.size(0) > 1 && bias.stride(0) != 0;
  if (adds_rows || !beta.equal(1) || !alpha.equal(1)) return Refuse(kScaledSum);
  return ServeDense(2, a, b, &bias, output);
}

Tensor Mm(const Tensor& a, const Tensor& b) {
  if (Tensor output; ServeDense(2, a, b, nullptr, output)) return output;
  return at::cuda::mm(a, b);
}

Tensor& MmOut(const Tensor& a, const Tensor& b, Tensor& output) {
  return ServeDense(2, a, b, nullptr, output) ? output : at::cuda::mm_out(output, a, b);
}

Tensor Bmm(const Tensor& a, const Tensor& b) {
  if (Tensor output; ServeDense(3, a, b, nullptr, output)) return output;
  return at::cuda::bmm(a, b);
}

Tensor& BmmOut(const Tensor& a, const Tensor& b, Tensor& output) {
  return ServeDense(3, a, b, nullptr, output) ? output : at::cuda::bmm_out(output, a, b);
}

Tensor Addmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
             const at::Scalar& alpha) {
  if (Tensor output; ServeAddmm(bias, a, b, beta, alpha, output)) return output;
  return at::cuda::addmm(bias, a, b, beta, alpha);
}

Tensor& AddmmOut(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                 const at::Scalar& alpha, Tensor& output) {
  if (ServeAddmm(bias, a, b, beta, alpha, output)) return output;
  return at::cuda::addmm_out(output, bias, a, b, beta, alpha);
}

// Returns an undefined tensor if PyTorch must compute it.
Tensor WeightGrad(const Tensor& gradient, const Tensor& input, const Tensor& weight,
                  at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation) {
  if (stride.size() != 2 || padding.size() != 2 || dilation.size() != 2 ||
      !Matches(weight, input, input.scalar_type())) {
    Refuse(kUnusualOperands);
    return {};
  }
  // That of the gradients which cuDNN would return.
  constexpr at::MemoryFormat kLast = at::MemoryFormat::ChannelsLast;
  KerncacheCall call = {.operation = kConvWeightGrad,
                        .stride = {stride[0], stride[1]},
                        .padding = {padding[0], padding[1]},
                        .dilation = {dilation[0], dilation[1]},
                        .channels_last = input.suggest_memory_format() == kLast ||
                                         weight.suggest_memory_format() == kLast};
  std::ranges::copy(weight.sizes(), call.weight_sizes);
  Tensor output;
  return Serve(
             {call, gradient, input}, [&] { return weight.sizes(); }, output)
             ? output
             : Tensor();
}

std::tuple<Tensor, Tensor, Tensor> ConvolutionBackward(
    const Tensor& gradient, const Tensor& input, const Tensor& weight,
    at::OptionalIntArrayRef bias_sizes, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding, int64_t groups,
    std::array<bool, 3> wanted) {
  // The composite kernel below has none, unlike the CUDA kernel that this one replaces.
  const c10::OptionalDeviceGuard guard(at::device_of(gradient));
  Tensor weight_grad;
  if (wanted[1] && groups == 1 && !transposed && weight.dim() == 4) {
    weight_grad = WeightGrad(gradient, input, weight, stride, padding, dilation);
  }
  wanted[1] = wanted[1] && !weight_grad.defined();
  std::tuple<Tensor, Tensor, Tensor> grads = at::compositeexplicitautograd::convolution_backward(
      gradient, input, weight, bias_sizes, stride, padding, dilation, transposed, output_padding,
      groups, wanted);
  if (weight_grad.defined()) std::get<1>(grads) = std::move(weight_grad);
  return grads;
}

class IgnoreWarnings : public c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Takes a number for the model of each device. Returns false if PyTorch refuses the kernels.
bool kerncache_attach(int64_t owner, const int64_t* gpu_models, size_t devices,
                      bool fp8_and_grouped) try {
  state.owner = owner;
  std::copy_n(gpu_models, std::min<size_t>(devices, kMaxDevices), state.gpu_models.begin());
  IgnoreWarnings handler;  // PyTorch warns of every kernel that is replaced.
  const c10::WarningUtils::WarningHandlerGuard guard(&handler);
  auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                  c10::DispatchKey::CUDA, __FILE__, __LINE__);
  library->impl("mm", TORCH_FN(Mm));
  library->impl("mm.out", TORCH_FN(MmOut));
  library->impl("bmm", TORCH_FN(Bmm));
  library->impl("bmm.out", TORCH_FN(BmmOut));
  library->impl("addmm", TORCH_FN(Addmm));
  library->impl("addmm.out", TORCH_FN(AddmmOut));
  if (fp8_and_grouped) ReplaceFp8AndGrouped(*library);
  library->impl("convolution_backward", TORCH_FN(ConvolutionBackward));
  state.library = std::move(library);
  return true;
} catch (const c10::Error&) {
  return false;
}

// Gives PyTorch its own kernels back. No other thread may be multiplying.
void kerncache_detach() { state.library.reset(); }

// Takes the count since the last call.
int64_t kerncache_take_refusals(int reason) { return state.refusals[reason].exchange(0); }

const char* kerncache_failure() { return state.failure; }
}
#pragma GCC visibility pop

}  // namespace kerncache
