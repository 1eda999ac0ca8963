#include "server/tuner/worker/harness.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "client/cpp/launch/driver.h"
#include "common/status.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::tuner {
namespace {

constexpr int kMaxSets = 64;
constexpr size_t kGuardSize = 4096;
constexpr unsigned char kPoison = 0xff;  // A NaN in every type.

// Beyond the packed operands: room for partial sums, and for cuBLAS.
constexpr size_t kSpareWorkspace = 128 * kMiB;

// Leaves room to misalign the buffer, and for a guard band after it.
size_t Padded(int64_t bytes) { return RoundUp(bytes + 16 + kGuardSize, 1024); }

DeviceSpan Span(CUdeviceptr address, size_t size) {
  return {reinterpret_cast<void*>(address), size};
}
CUdeviceptr AddressOf(DeviceSpan span) { return reinterpret_cast<CUdeviceptr>(span.data); }

size_t PackedSize(const Operand& operand) {
  const bool may_be_packed = operand.packed || operand.inner * operand.type->size % 16 != 0;
  return may_be_packed ? Packed(operand).packed_bytes() : 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Harness>> Harness::Create(const Gemm& gemm,
                                                         const worker::Prepare& request,
                                                         int least_sets, Timer& timer) {
  std::unique_ptr<Harness> harness(new Harness(gemm, timer));
  KC_RETURN_IF_ERROR(KC_CUDA(cuModuleLoadData, &harness->module_, request.harness_cubin().data()));
  KC_RETURN_IF_ERROR(harness->Allocate(least_sets, request.workspace_size()));
  KC_RETURN_IF_ERROR(harness->Watch());
  KC_RETURN_IF_ERROR(timer.Run([&] {
    KC_RETURN_IF_ERROR(harness->Randomize());
    return harness->ComputeReference();
  }));
  return harness;
}

Harness::~Harness() {
  KC_CUDA(cuMemFree, memory_).IgnoreError();
  KC_CUDA(cuModuleUnload, module_).IgnoreError();
}

absl::Status Harness::Allocate(int least_sets, size_t least_workspace) {
  CUdevice device;
  int l2_size;
  size_t free, total;
  KC_RETURN_IF_ERROR(KC_CUDA(cuCtxGetDevice, &device));
  KC_RETURN_IF_ERROR(
      KC_CUDA(cuDeviceGetAttribute, &l2_size, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device));
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemGetInfo, &free, &total));

  a_size_ = Padded(gemm_.a.bytes);
  b_size_ = Padded(gemm_.b.bytes);
  bias_size_ = Padded(gemm_.n * gemm_.output_type->size);
  output_size_ = Padded(gemm_.output_bytes());
  workspace_size_ = PackedSize(gemm_.a) + PackedSize(gemm_.b) + (gemm_.conv ? gemm_.b.bytes : 0) +
                    kSpareWorkspace;
  workspace_size_ = std::max(workspace_size_, least_workspace);
  const size_t set_size = a_size_ + b_size_ + output_size_;
  const size_t reference_size = Padded(gemm_.outputs() * sizeof(float));
  const size_t rest = bias_size_ + Padded(workspace_size_) + reference_size + Padded(0);
  if (set_size + rest > free / 2) {
    return absl::ResourceExhaustedError(
        fmt::format("tuning this needs {}, and may take only half of the GPU's free {}",
                    FormatSize(set_size + rest), FormatSize(free)));
  }
  sets_ = std::min<int64_t>({std::max<int64_t>(least_sets, CeilDiv(2 * int64_t{l2_size}, set_size)),
                             kMaxSets, static_cast<int64_t>((free / 2 - rest) / set_size)});
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemAlloc, &memory_, sets_ * set_size + rest));

  CUdeviceptr next = memory_;
  const auto take = [&](size_t size) { return std::exchange(next, next + size); };
  a_ = take(sets_ * a_size_);
  b_ = take(sets_ * b_size_);
  bias_ = take(bias_size_);
  output_ = take(sets_ * output_size_);
  workspace_ = take(Padded(workspace_size_));
  reference_ = take(reference_size);
  flag_ = take(Padded(0));
  return KC_CUDA(cuMemsetD8Async, reference_, 0, next - reference_, stream_);
}

LaunchBuffers Harness::Buffers(int set) const {
  const auto operand = [&](const Operand& operand, CUdeviceptr address) {
    return Span(address + (operand.misaligned ? operand.type->size : 0), operand.bytes);
  };
  return {.a = operand(gemm_.a, a_ + set * a_size_),
          .b = operand(gemm_.b, b_ + set * b_size_),
          .bias = Span(bias_, gemm_.n * gemm_.output_type->size),
          .output = Span(output_ + set * output_size_, gemm_.output_bytes()),
          .workspace = Span(workspace_, workspace_size_)};
}

// Operands are scaled so that the sums have a spread of 1.
absl::Status Harness::Randomize() {
  const auto fill = [&](CUdeviceptr begin, CUdeviceptr end, float scale, unsigned seed) {
    const int64_t count = (end - begin) / gemm_.a.type->size;
    return ForEachElement("randomize",
                          {.values = begin, .count = count, .seed = seed, .scale = scale});
  };
  KC_RETURN_IF_ERROR(fill(a_, bias_, std::pow(gemm_.k * gemm_.summed_batches, -0.25), 1));
  return fill(bias_, output_, 1, 2);
}

absl::Status Harness::ComputeReference() {
  const LaunchBuffers buffers = Buffers(0);
  const auto strided = [](const Operand& operand, DeviceSpan span) {
    return cuda::Strided{AddressOf(span), operand.row_stride, operand.k_stride,
                         operand.batch_stride};
  };
  const int64_t tiles =
      gemm_.batch * CeilDiv(gemm_.m, cuda::kReferenceTile) * CeilDiv(gemm_.n, cuda::kReferenceTile);
  const cuda::ReferenceArguments arguments = {
      .a = strided(gemm_.a, buffers.a),
      .b = strided(gemm_.b, buffers.b),
      .conv = gemm_.conv.value_or(cuda::ConvGeometry{}),
      .reference = reference_,
      .m = static_cast<int>(gemm_.m),
      .n = static_cast<int>(gemm_.n),
      .k = static_cast<int>(gemm_.k),
      .batch = static_cast<int>(gemm_.batch),
      .summed_batches = static_cast<int>(gemm_.summed_batches),
      .slices = static_cast<int>(CeilDiv(512, tiles))};
  return Launch("reference", tiles * arguments.slices, 256, &arguments);
}

absl::Status Harness::RunAndCompare(const Launcher& launcher) {
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemsetD8Async, output_ - kGuardSize, kPoison,
                             gemm_.output_bytes() + 2 * kGuardSize, stream_));
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemsetD8Async, workspace_, kPoison,
                             launcher.workspace_size() + kGuardSize, stream_));
  KC_RETURN_IF_ERROR(launcher.Launch(Buffers(0), stream_));
  return ForEachElement("compare", {.values = output_,
                                    .count = gemm_.outputs(),
                                    .reference = reference_,
                                    .bias = bias_,
                                    .flag = flag_,
                                    .n = static_cast<int>(gemm_.n),
                                    .tolerance = gemm_.a.type->tolerance});
}

absl::Status Harness::Check(const Launcher& launcher) {
  const size_t workspace_size = launcher.workspace_size();
  if (workspace_size > workspace_size_) {
    return absl::ResourceExhaustedError(
        fmt::format("it needs a workspace of {}", FormatSize(workspace_size)));
  }
  KC_RETURN_IF_ERROR(timer_.Run([&] { return RunAndCompare(launcher); }));
  KC_ASSIGN_OR_RETURN(const bool wrong, TakeFlag());
  const CUdeviceptr before = output_ - kGuardSize, after = output_ + gemm_.output_bytes();
  if (wrong) return absl::DataLossError("it gives wrong numbers");
  for (const CUdeviceptr guard : {before, after, workspace_ + workspace_size}) {
    KC_ASSIGN_OR_RETURN(const bool intact, IsPoisoned(guard));
    if (!intact) return absl::DataLossError("it writes outside of its buffers");
  }
  return absl::OkStatus();
}

absl::Status Harness::Activate(const LaunchBuffers& buffers) {
  if (gemm_.activation == v1::Matmul::NONE) return absl::OkStatus();
  return ForEachElement("activate",
                        {.values = AddressOf(buffers.output), .count = gemm_.outputs()});
}

absl::Status Harness::Watch() {
  // Longer than the slice of time that the driver gives to one process.
  const cuda::ElementArguments arguments = {.count = 5'000'000, .flag = flag_};
  KC_RETURN_IF_ERROR(Launch("watch", 1, 1, &arguments));
  KC_ASSIGN_OR_RETURN(const unsigned nanoseconds, TakeFlag());
  timer_.NoteTurn(nanoseconds / 1e3);
  return absl::OkStatus();
}

absl::Status Harness::Hold(int64_t nanoseconds) {
  const cuda::ElementArguments arguments = {.count = nanoseconds};
  return Launch("watch", 1, 1, &arguments);
}

absl::Status Harness::Launch(const char* kernel, int64_t grid, int block, const void* arguments) {
  CUfunction function;
  KC_RETURN_IF_ERROR(KC_CUDA(cuModuleGetFunction, &function, module_, kernel));
  void* parameters[] = {const_cast<void*>(arguments)};
  return KC_CUDA(cuLaunchKernel, function, grid, 1, 1, block, 1, 1, 0, stream_, parameters,
                 nullptr);
}

absl::Status Harness::ForEachElement(const char* kernel, const cuda::ElementArguments& arguments) {
  return Launch(kernel, std::min<int64_t>(CeilDiv(arguments.count, 2048), 8192), 256, &arguments);
}

absl::StatusOr<unsigned> Harness::TakeFlag() {
  unsigned flag = 0;
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemcpyDtoHAsync, &flag, flag_, sizeof(flag), stream_));
  KC_RETURN_IF_ERROR(KC_CUDA(cuStreamSynchronize, stream_));
  if (flag != 0) KC_RETURN_IF_ERROR(KC_CUDA(cuMemsetD32Async, flag_, 0, 1, stream_));
  return flag;
}

absl::StatusOr<bool> Harness::IsPoisoned(CUdeviceptr guard) {
  unsigned char bytes[kGuardSize];
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemcpyDtoH, bytes, guard, kGuardSize));
  return std::ranges::count(bytes, kPoison) == kGuardSize;
}

}  // namespace kerncache::tuner
