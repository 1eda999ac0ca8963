// Replaces PyTorch's CUDA kernels for mm, addmm, bmm, their scaled and grouped forms, and a
// convolution's weight gradient. Eager code, autograd and Inductor's generated code all end there,
// below autocast and every mode.
//
// Nothing here waits or talks to the daemon. A GEMM either has a plan in the table, or is
// counted and passed on to the kernel that was replaced.

#define TORCH_ASSERT_ONLY_METHOD_OPERATORS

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

bool ServeMatmul(int dimensions, const Tensor& a, const Tensor& b, const Tensor* bias,
                 Tensor& output) {
  if (at::globalContext().deterministicAlgorithms()) return Refuse(kDeterministic);
  const std::optional<Gemm> gemm = DescribeMatmul(dimensions, a, b, bias);
  if (!gemm) return Refuse(kUnusualOperands);
  const int64_t sizes[] = {a.size(0), a.size(-2), b.size(-1)};
  const at::IntArrayRef shape(sizes + 3 - dimensions, dimensions);
  if (output.defined() && !CanWrite(*gemm, shape, output)) return Refuse(kUnusualOutput);
  return Serve(*gemm, shape, at::MemoryFormat::Contiguous, output);
}

bool ServeAddmm(const Tensor& bias, const Tensor& a, const Tensor& b, const at::Scalar& beta,
                const at::Scalar& alpha, Tensor& output) {
  const bool adds_row = a.dim() == 2 && b.dim() == 2 && IsBias(bias, a.size(0), b.size(1));
  if (!adds_row || !beta.equal(1) || !alpha.equal(1)) return Refuse(kScaledSum);
  return ServeMatmul(2, a, b, &bias, output);
}

Tensor Mm(const Tensor& a, const Tensor& b) {
  if (Tensor output; ServeMatmul(2, a, b, nullptr, output)) return output;
  return at::cuda::mm(a, b);
}

Tensor& MmOut(const Tensor& a, const Tensor& b, Tensor& output) {
  return ServeMatmul(2, a, b, nullptr, output) ? output : at::cuda::mm_out(output, a, b);
}

Tensor Bmm(const Tensor& a, const Tensor& b) {
  if (Tensor output; ServeMatmul(3, a, b, nullptr, output)) return output;
  return at::cuda::bmm(a, b);
}

Tensor& BmmOut(const Tensor& a, const Tensor& b, Tensor& output) {
  return ServeMatmul(3, a, b, nullptr, output) ? output : at::cuda::bmm_out(output, a, b);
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
  const at::Context& context = at::globalContext();
  Tensor output;
  if (context.deterministicAlgorithms() || context.deterministicCuDNN()) {
    Refuse(kDeterministic);
  } else if (const auto gemm =
                 DescribeWeightGrad(gradient, input, weight, stride, padding, dilation)) {
    if (Serve(*gemm, weight.sizes(), ConvFormat(input, weight), output)) return output;
  } else {
    Refuse(kUnusualOperands);
  }
  return {};
}

std::tuple<Tensor, Tensor, Tensor> ConvolutionBackward(
    const Tensor& gradient, const Tensor& input, const Tensor& weight,
    at::OptionalIntArrayRef bias_sizes, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, bool transposed, at::IntArrayRef output_padding, int64_t groups,
    std::array<bool, 3> wanted) {
  Tensor weight_grad;
  if (wanted[1] && groups == 1 && !transposed && weight.dim() == 4 &&
      at::globalContext().userEnabledCuDNN()) {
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
bool kerncache_attach(const int64_t* gpu_models, size_t devices, bool fp8_and_grouped) try {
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

void kerncache_install(const Signature* signature, OpenField open_field, int64_t least,
                       const Plan* plan) {
  state.table.Install(*signature, open_field, least, plan);
}

// Each of these takes what has happened since its last call.
size_t kerncache_take_usage(Usage* usage, size_t capacity) {
  return state.table.TakeUsage(usage, capacity);
}
int64_t kerncache_take_refusals(Refusal reason) { return state.refusals[reason].exchange(0); }
int kerncache_take_failure() { return state.failure.exchange(0); }
}
#pragma GCC visibility pop

}  // namespace kerncache
