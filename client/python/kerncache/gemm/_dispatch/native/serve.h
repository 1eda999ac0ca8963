// Runs a GEMM on its plan, if it has one. Only operators.cc includes this.

#ifndef KERNCACHE_DISPATCH_SERVE_H_
#define KERNCACHE_DISPATCH_SERVE_H_

#include <ATen/MemoryOverlap.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/library.h>

#include <atomic>
#include <bitset>
#include <cstring>
#include <functional>
#include <memory>
#include <optional>

#include "gemms.h"

// PyTorch declares this only for builds that have CUDA's headers.
extern "C" AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace kerncache {

// Why a GEMM never reached the table, beyond KerncacheRefusal. dispatcher.py words them.
enum Refusal { kScaledSum = kUnusualArithmetic + 1, kUnusualOutput, kNoFastKernels, kRefusals };

inline constexpr int kMaxDevices = 128;

struct State {
  int64_t owner = 0;
  std::array<int64_t, kMaxDevices> gpu_models = {};  // Negative without fast kernels.
  std::array<std::atomic<int64_t>, kRefusals> refusals = {};
  std::atomic<const char*> failure = nullptr;
  std::unique_ptr<torch::Library> library;
};

// Never destroyed, since other threads may multiply while the process ends.
static State& state = *new State;

inline bool Refuse(int reason) {
  state.refusals[reason].fetch_add(1, std::memory_order_relaxed);
  return false;
}

// Has cuBLAS set itself up at the thread's first GEMM, as it would without us. That may wait for
// running kernels, and cannot be done while a graph is captured, where a later GEMM may need it.
static void WarmUpCublas(const Gemm& p, int device) {
  thread_local std::bitset<kMaxDevices> done;
  if (done[device] || p.call.operation == kConvWeightGrad) return;
  const at::TensorOptions options = p.a.options().dtype(p.output_type);
  const at::Tensor matrix = at::detail::empty_cuda({16, 16}, options);
  const at::Tensor row = at::detail::empty_cuda({16}, options);
  at::cuda::mm(matrix, matrix);
  at::cuda::addmm(row, matrix, matrix);  // Through cuBLASLt.
  done[device] = true;
}

// Whether the plan could write to an `output` that the caller has made.
inline bool CanWrite(const Gemm& p, at::IntArrayRef shape, const at::Tensor& output) {
  const auto overlaps = [&](const at::Tensor* input) {
    return input != nullptr && output.is_alias_of(*input) &&
           at::get_overlap_status(output, *input) != at::MemOverlapStatus::No;
  };
  return output.sizes() == shape && Matches(output, p.a, p.output_type) && output.is_contiguous() &&
         IsAligned(output) &&
         std::ranges::none_of(std::array{&p.a, &p.b, p.bias, p.a_scales, p.b_scales}, overlaps);
}

using Baseline = std::function<void()>;

inline bool RunBaseline(void* baseline) try {
  (*static_cast<const Baseline*>(baseline))();
  return true;
} catch (const std::exception&) {  // The operator's own call of it throws that again.
  return false;
}

// Returns whether `output` has the result.
inline bool Run(const KerncacheChoice& choice, const KerncacheGemm& described, const Gemm& p,
                const at::Tensor& output, void* stream, const Baseline& baseline) {
  at::Tensor workspace;  // The allocator hands this out again only to later work on the stream.
  if (const int64_t size = choice.workspace_size; size > 0) {
    workspace = at::detail::empty_cuda({size}, p.a.options().dtype(at::kByte));
  }
  const auto data = [](const at::Tensor* tensor) {
    return tensor != nullptr && tensor->defined() ? tensor->const_data_ptr() : nullptr;
  };
  const void* const addresses[] = {
      data(&p.a),       data(&p.b),       data(p.bias),     output.mutable_data_ptr(),
      data(&workspace), data(p.a_scales), data(p.b_scales), data(p.offsets)};
  const int device = p.a.get_device();
  if (choice.wants_trial) {
    kerncache_try(choice.entry, &described, device, addresses, stream, RunBaseline,
                  const_cast<Baseline*>(&baseline));
    return false;
  }
  if (kerncache_run(choice.entry, &described, device, addresses, stream) == 0) return true;
  if (state.failure == nullptr) state.failure = strdup(kerncache_last_error());
  return false;
}

// Computes `output`, after making it if it is undefined. Returns false if PyTorch must. `shape` is
// only called for a GEMM that is eligible. For a plan on trial, `baseline` has PyTorch compute the
// same.
template <typename Shape>
bool Serve(const Gemm& p, const Shape& shape, at::Tensor& output,
           const Baseline& baseline = nullptr) {
  KerncacheGemm described;
  if (const int refusal = Describe(p, described)) return Refuse(refusal);
  if (output.defined() && !CanWrite(p, shape(), output)) return Refuse(kUnusualOutput);
  const int device = p.a.get_device();
  if (device < 0 || state.gpu_models[device] < 0) return Refuse(kNoFastKernels);
  described.owner = state.owner;
  described.fields[kFieldGpuModel] = state.gpu_models[device];

  WarmUpCublas(p, device);
  void* stream = nullptr;
  aoti_torch_get_current_cuda_stream(device, &stream);
  const KerncacheChoice choice =
      kerncache_choose(&described, device, stream, PhaseOf(p),
                       at::globalContext()._SMCarveout_EXPERIMENTAL().value_or(0));
  if (choice.entry == nullptr) return false;

  // The allocations and the launcher each make the operands' device current for themselves.
  const auto format =
      p.call.channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
  try {
    if (!output.defined()) {
      output =
          at::detail::empty_cuda(shape(), p.a.options().dtype(p.output_type).memory_format(format));
    }
    return Run(choice, described, p, output, stream, baseline);
  } catch (const c10::OutOfMemoryError&) {
    kerncache_retire(choice.entry, &described);
    return false;
  }
}

// For anything but a convolution.
inline bool ServeMatmul(const Gemm& p, at::Tensor& output, const Baseline& baseline = nullptr) {
  const auto shape = [&] {
    at::DimVector sizes = {p.a.size(-2), p.b.size(-1)};
    if (p.a.dim() == 3) sizes.insert(sizes.begin(), p.a.size(0));
    if (p.call.operation == kGroupsOfK) sizes.insert(sizes.begin(), p.call.groups);
    return sizes;
  };
  return Serve(p, shape, output, baseline);
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_SERVE_H_
