// Runs a GEMM on its plan, if it has one. Only operators.cc includes this.

#ifndef KERNCACHE_DISPATCH_SERVE_H_
#define KERNCACHE_DISPATCH_SERVE_H_

#include <ATen/MemoryOverlap.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/addmm_cuda_dispatch.h>
#include <ATen/ops/mm_cuda_dispatch.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/library.h>

#include <atomic>
#include <bitset>
#include <functional>
#include <memory>

#include "gemms.h"
#include "launcher.h"
#include "table.h"
#include "trials.h"

// PyTorch declares this only for builds that have CUDA's headers.
extern "C" AOTITorchError aoti_torch_get_current_cuda_stream(int32_t device, void** stream);

namespace kerncache {

// Why a GEMM never reached the table. dispatcher.py words them.
enum Refusal { kDeterministic, kUnusualOperands, kScaledSum, kUnusualOutput, kRefusals };

inline constexpr int kMaxDevices = 128;

struct State {
  Table table;
  Launcher launcher;
  Trials trials;
  std::array<int64_t, kMaxDevices> gpu_models = {};
  std::array<std::atomic<int64_t>, kRefusals> refusals = {};
  std::atomic<int> failure = 0;
  std::unique_ptr<torch::Library> library;
};

// Never destroyed, since other threads may multiply while the process ends.
static State& state = *new State;

inline bool Refuse(Refusal reason) {
  state.refusals[reason].fetch_add(1, std::memory_order_relaxed);
  return false;
}

// Has cuBLAS set itself up for this thread, as it would have by now without us. It cannot do so
// while a graph is captured, and a later GEMM may need it there. That also gives a new thread
// its CUDA context.
static void WarmUpCublas(const at::TensorOptions& options, int device) {
  thread_local std::bitset<kMaxDevices> done;
  if (done[device]) return;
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

// Returns a CUresult.
inline int Launch(const Plan& plan, const Gemm& p, const at::Tensor& output, void* stream) {
  at::Tensor workspace;  // The allocator hands this out again only to later work on the stream.
  if (plan.workspace_size > 0) {
    workspace = at::detail::empty_cuda({plan.workspace_size}, p.a.options().dtype(at::kByte));
  }
  const auto data = [](const at::Tensor* tensor) {
    return tensor != nullptr && tensor->defined() ? tensor->const_data_ptr() : nullptr;
  };
  return state.launcher.Launch(
      plan, p.signature[p.open_field],
      {data(&p.a), data(&p.b), data(p.bias), output.mutable_data_ptr(), data(&workspace),
       data(p.a_scales), data(p.b_scales), data(p.offsets)},
      stream);
}

// Computes `output`, after making it if it is undefined. Returns false if PyTorch must. For a plan
// on trial, `baseline` has PyTorch compute the same.
inline bool Serve(Gemm gemm, at::IntArrayRef shape, at::MemoryFormat format, at::Tensor& output,
                  const std::function<void()>& baseline = nullptr) {
  const int device = gemm.a.get_device();
  gemm.signature[1] = state.gpu_models[device];
  const Plan* plan = state.table.Find(gemm.signature, gemm.open_field);
  if (plan == nullptr) return false;
  const auto decline = [&](bool for_good) {
    if (for_good) state.table.Retire(plan);
    state.table.CountUnserved(gemm.signature, gemm.open_field);
    return false;
  };

  const c10::DeviceGuard guard(gemm.a.device());
  const at::TensorOptions options = gemm.a.options().dtype(gemm.output_type);
  WarmUpCublas(options, device);
  void* stream = nullptr;
  aoti_torch_get_current_cuda_stream(device, &stream);
  const Trials::State trial = plan->on_trial ? state.trials.Of(plan) : Trials::kWon;
  if (trial == Trials::kLost || trial == Trials::kPending) return decline(trial == Trials::kLost);
  const bool sample = trial == Trials::kWantsSample;
  if ((plan->eager_only || sample) && state.launcher.IsCapturing(stream)) return decline(false);

  if (!output.defined()) output = at::detail::empty_cuda(shape, options.memory_format(format));
  int error = 0;
  const auto launch = [&] { error = Launch(*plan, gemm, output, stream); };
  try {
    sample ? state.trials.Sample(plan, stream, launch, baseline) : launch();
  } catch (const c10::OutOfMemoryError&) {
    return decline(true);
  }
  if (error == 0) return true;
  state.failure = error;
  return decline(true);
}

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_SERVE_H_
