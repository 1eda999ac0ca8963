// Replaces PyTorch's CUDA kernels for mm, addmm, bmm and a convolution's weight gradient. Eager
// code, autograd and Inductor's generated code all end there, below autocast and every mode.
//
// Nothing here waits or talks to the daemon. A product either has a plan in the table, or is
// counted and passed on to the kernel that was replaced.

#define TORCH_ASSERT_ONLY_METHOD_OPERATORS

#include <ATen/MemoryOverlap.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/bmm_cuda_dispatch.h>
#include <ATen/ops/convolution_backward_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/library.h>

#include <atomic>
#include <bitset>
#include <memory>

#include "launcher.h"
#include "products.h"
#include "table.h"

// PyTorch declares this only for builds that have CUDA's headers.
extern "C" AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace kerncache {
namespace {

using at::Tensor;

// Why a product never reached the table. dispatcher.py words them.
enum Refusal { kDeterministic, kUnusualOperands, kScaledSum, kUnusualOutput, kRefusals };

constexpr int kMaxDevices = 128;

struct State {
  Table table;
  Launcher launcher;
  std::array<int64_t, kMaxDevices> gpu_models = {};
  std::array<std::atomic<int64_t>, kRefusals> refusals = {};
  std::atomic<int> failure = 0;
  std::unique_ptr<torch::Library> library;
};

// Never destroyed, since other threads may multiply while the process ends.
State& state = *new State;

bool Refuse(Refusal reason) {
  state.refusals[reason].fetch_add(1, std::memory_order_relaxed);
  return false;
}

// Has cuBLAS set itself up for this thread, as it would have by now without us. It cannot do so
// while a graph is captured, and a later product may need it there. That also gives a new thread
// its CUDA context.
void WarmUpCublas(const Tensor& like) {
  thread_local std::bitset<kMaxDevices> done;
  if (done[like.get_device()]) return;
  const Tensor matrix = at::detail::empty_cuda({16, 16}, like.options());
  const Tensor row = at::detail::empty_cuda({16}, like.options());
  at::cuda::mm(matrix, matrix);
  at::cuda::addmm(row, matrix, matrix);  // Through cuBLASLt.
  done[like.get_device()] = true;
}

// Computes `output`, after making it if it is undefined. Returns false if PyTorch must.
bool Serve(Product product, at::IntArrayRef shape, at::MemoryFormat format, Tensor& output) {
  const int device = product.a.get_device();
  product.signature[1] = state.gpu_models[device];
  const Plan* plan = state.table.Find(product.signature, product.open_field);
  if (plan == nullptr) return false;

  const c10::DeviceGuard guard(product.a.device());
  WarmUpCublas(product.a);
  void* stream = nullptr;
  aoti_torch_get_current_cuda_stream(device, &stream);
  if (plan->eager_only && state.launcher.IsCapturing(stream)) {
    state.table.CountUnserved(product.signature, product.open_field);
    return false;
  }

  const at::TensorOptions options = product.a.options();
  if (!output.defined()) output = at::detail::empty_cuda(shape, options.memory_format(format));
  Tensor workspace;  // The allocator hands this out again only to later work on the same stream.
  try {
    if (plan->workspace_size > 0) {
      workspace = at::detail::empty_cuda({plan->workspace_size}, options.dtype(at::kByte));
    }
  } catch (const c10::OutOfMemoryError&) {
    state.table.Retire(plan);
    state.table.CountUnserved(product.signature, product.open_field);
    return false;
  }

  const int error = state.launcher.Launch(
      *plan, product.signature[product.open_field],
      {product.a.const_data_ptr(), product.b.const_data_ptr(),
       product.bias ? product.bias->const_data_ptr() : nullptr, output.mutable_data_ptr(),
       workspace.defined() ? workspace.mutable_data_ptr() : nullptr},
      stream);
  if (error == 0) return true;
  state.failure = error;
  state.table.Retire(plan);
  state.table.CountUnserved(product.signature, product.open_field);
  return false;
}

bool Overlap(const Tensor& output, const Tensor* input) {
  return input != nullptr && output.is_alias_of(*input) &&
         at::get_overlap_status(output, *input) != at::MemOverlapStatus::No;
}

bool ServeMatmul(int dimensions, const Tensor& a, const Tensor& b, const Tensor* bias,
                 Tensor& output) {
  if (at::globalContext().deterministicAlgorithms()) return Refuse(kDeterministic);
  const std::optional<Product> product = DescribeMatmul(dimensions, a, b, bias);
  if (!product) return Refuse(kUnusualOperands);
  const int64_t sizes[] = {a.size(0), a.size(-2), b.size(-1)};
  const at::IntArrayRef shape(sizes + 3 - dimensions, dimensions);
  if (output.defined() &&
      (output.sizes() != shape || !Matches(output, a) || !output.is_contiguous() ||
       !IsAligned(output) || Overlap(output, &a) || Overlap(output, &b) || Overlap(output, bias))) {
    return Refuse(kUnusualOutput);
  }
  return Serve(*product, shape, at::MemoryFormat::Contiguous, output);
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
  } else if (const auto product =
                 DescribeWeightGrad(gradient, input, weight, stride, padding, dilation)) {
    if (Serve(*product, weight.sizes(), ConvFormat(input, weight), output)) return output;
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
bool kerncache_attach(const int64_t* gpu_models, size_t devices) try {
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
