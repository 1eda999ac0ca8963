// The few functions needed are called by name, so that a build needs no cuDNN. Their handles are
// pointers, and their enums and statuses ints.

#include "server/tuner/worker/cudnn.h"

#include <span>
#include <string>

#include "common/status.h"
#include "fmt/core.h"
#include "server/tuner/worker/cuda_library.h"
#include "server/tuner/worker/driver.h"

namespace kerncache::tuner {
namespace {

enum CudnnType { kCudnnFloat = 0, kCudnnHalf = 2, kCudnnBfloat16 = 9 };
enum CudnnMath { kTensorOpMath = 1, kFmaMath = 3 };
constexpr int kCrossCorrelation = 1;

// cudnnConvolutionBwdFilterAlgoPerf_t.
struct AlgorithmChoice {
  int algorithm, status;
  float time;
  size_t memory;
  int determinism, math, reserved[3];
};

const CudaLibrary& Cudnn() {
  static const CudaLibrary library("cudnn", "cudnn", /*major=*/9);
  return library;
}

template <typename... Arguments>
int CallCudnn(const std::string& function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(Cudnn().Find(("cudnn" + function).c_str()))(
      arguments...);
}

std::shared_ptr<void> NewDescriptor(const std::string& kind) {
  void* created = nullptr;
  CallCudnn("Create" + kind + "Descriptor", &created);
  return {created, [kind](void* own) { CallCudnn("Destroy" + kind + "Descriptor", own); }};
}

void* NewHandle(CUstream stream) {
  void* handle = nullptr;
  const bool made = Cudnn().status().ok() && CallCudnn("Create", &handle) == 0 &&
                    CallCudnn("SetStream", handle, stream) == 0;
  return made ? handle : nullptr;
}

}  // namespace

std::unique_ptr<CudnnWeightGrad> CudnnWeightGrad::Create(const Gemm& gemm, CUstream stream) {
  if (!gemm.problem.has_conv2d_weight_grad()) return nullptr;
  static void* const handle = NewHandle(stream);
  auto self = std::make_unique<CudnnWeightGrad>();
  self->handle_ = handle;
  if (handle == nullptr || !self->Describe(gemm) || !self->ChooseAlgorithm()) return nullptr;
  return self;
}

bool CudnnWeightGrad::Describe(const Gemm& gemm) {
  const v1::Conv2dWeightGrad& conv = gemm.problem.conv2d_weight_grad();
  const bool is_float = gemm.problem.dtype() == v1::Problem::FP32;
  const int type = is_float                                    ? kCudnnFloat
                   : gemm.problem.dtype() == v1::Problem::FP16 ? kCudnnHalf
                                                               : kCudnnBfloat16;
  const int math = gemm.a.type->tensor_cores() ? kTensorOpMath : kFmaMath;
  const int format = conv.channels_last() ? 1 : 0;
  const int in = conv.in_channels(), out = conv.out_channels();
  input_ = NewDescriptor("Tensor");
  gradient_ = NewDescriptor("Tensor");
  filter_ = NewDescriptor("Filter");
  convolution_ = NewDescriptor("Convolution");
  int batch = conv.batch(), channels = 0, height = 0, width = 0;
  return CallCudnn("SetTensor4dDescriptor", input_.get(), format, type, batch, in,
                   conv.input().height(), conv.input().width()) == 0 &&
         CallCudnn("SetFilter4dDescriptor", filter_.get(), type, format, out, in,
                   conv.filter().height(), conv.filter().width()) == 0 &&
         CallCudnn("SetConvolution2dDescriptor", convolution_.get(), conv.padding().height(),
                   conv.padding().width(), conv.stride().height(), conv.stride().width(),
                   conv.dilation().height(), conv.dilation().width(), kCrossCorrelation,
                   int{kCudnnFloat}) == 0 &&
         CallCudnn("SetConvolutionMathType", convolution_.get(), math) == 0 &&
         CallCudnn("GetConvolution2dForwardOutputDim", convolution_.get(), input_.get(),
                   filter_.get(), &batch, &channels, &height, &width) == 0 &&
         CallCudnn("SetTensor4dDescriptor", gradient_.get(), format, type, batch, channels, height,
                   width) == 0;
}

bool CudnnWeightGrad::ChooseAlgorithm() {
  constexpr int kMaxChoices = 16;
  AlgorithmChoice choices[kMaxChoices];
  int count = 0;
  if (CallCudnn("GetConvolutionBackwardFilterAlgorithm_v7", handle_, input_.get(), gradient_.get(),
                convolution_.get(), filter_.get(), kMaxChoices, &count, choices) != 0) {
    return false;
  }
  for (const AlgorithmChoice& choice : std::span(choices, count)) {
    if (choice.status != 0) continue;
    algorithm_ = choice.algorithm;
    // A later choice would be an unfairly slow baseline.
    return CallCudnn("GetConvolutionBackwardFilterWorkspaceSize", handle_, input_.get(),
                     gradient_.get(), convolution_.get(), filter_.get(), algorithm_,
                     &workspace_size_) == 0;
  }
  return false;
}

absl::Status CudnnWeightGrad::AllocateWorkspace() {
  CUdeviceptr memory;
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemAlloc, &memory, workspace_size_ + 1));
  workspace_.reset(reinterpret_cast<void*>(memory),
                   [memory](void*) { KC_CUDA(cuMemFree, memory).IgnoreError(); });
  return absl::OkStatus();
}

absl::Status CudnnWeightGrad::Launch(const LaunchBuffers& buffers) {
  constexpr float kOne = 1, kZero = 0;
  const int status =
      CallCudnn("ConvolutionBackwardFilter", handle_, &kOne, input_.get(), buffers.b.data,
                gradient_.get(), buffers.a.data, convolution_.get(), algorithm_, workspace_.get(),
                workspace_size_, &kZero, filter_.get(), buffers.output.data);
  return status == 0 ? absl::OkStatus()
                     : absl::InternalError(fmt::format("cuDNN: error {}", status));
}

}  // namespace kerncache::tuner
