#include "server/tuner/worker/harness.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "common/status.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kernels/fused/arguments.h"
#include "server/tuner/memory.h"
#include "server/tuner/worker/driver.h"

namespace kerncache::tuner {
namespace {

constexpr int kMaxSets = 64;
constexpr size_t kGuardSize = 4096;
constexpr unsigned char kPoison = 0xff;  // A NaN in every type.

constexpr float kScaleSpread = 0.2;  // Around 1.
constexpr int kLeastSliceDepth = 256;

// Beyond the packed operands: room for partial sums, and for cuBLAS.
constexpr size_t kSpareWorkspace = 128 * kMiB, kSmallSpareWorkspace = 48 * kMiB;

// Leaves room to misalign the buffer, and for a guard band after it.
size_t Padded(int64_t bytes) { return RoundUp(bytes + 16 + kGuardSize, 1024); }

DeviceSpan Span(CUdeviceptr address, size_t size) {
  return {reinterpret_cast<void*>(address), size};
}
CUdeviceptr AddressOf(DeviceSpan span) { return reinterpret_cast<CUdeviceptr>(span.data); }

DeviceSpan& EpilogueSpan(LaunchBuffers& buffers, v1::Plan::Buffer id) {
  if (id == v1::Plan::COLUMN_SUMS) return buffers.column_sums;
  return id < v1::Plan::OUTPUT_2 ? buffers.inputs[id - v1::Plan::INPUT_1]
                                 : buffers.more_outputs[id - v1::Plan::OUTPUT_2];
}

std::vector<DeviceSpan> OutputsAmong(const LaunchBuffers& buffers) {
  std::vector<DeviceSpan> outputs = {buffers.output};
  for (const DeviceSpan& span :
       {buffers.more_outputs[0], buffers.more_outputs[1], buffers.column_sums}) {
    if (span.size > 0) outputs.push_back(span);
  }
  return outputs;
}

size_t PackedSize(const Operand& operand) {
  const bool may_be_packed = operand.packed || operand.inner * operand.type->size % 16 != 0;
  return may_be_packed ? Packed(operand).packed_bytes() : 0;
}

// Imitates a mixture-of-experts router: the groups are uneven, and of four or more, one is empty.
std::vector<int32_t> GroupEnds(const Gemm& gemm) {
  if (!gemm.groups) return {};
  std::mt19937 random;
  std::vector<double> shares(gemm.groups->count);
  for (double& share : shares) share = std::uniform_real_distribution(0.2, 1.2)(random);
  if (shares.size() >= 4) shares[shares.size() / 2] = 0;
  std::partial_sum(shares.begin(), shares.end(), shares.begin());
  std::vector<int32_t> ends(shares.size());
  std::ranges::transform(shares, ends.begin(), [&](double sum) {
    return std::lround(sum / shares.back() * (gemm.grouped(Range::kM) ? gemm.m : gemm.k));
  });
  return ends;
}

// Narrows the whole GEMM to one group's.
cuda::ReferenceArguments OfGroup(cuda::ReferenceArguments arguments, const Gemm& gemm,
                                 int64_t group, int begin, int end) {
  arguments.batch = 1;
  arguments.b_scales.data += group * gemm.b.scales.batch_stride * sizeof(float);
  if (gemm.grouped(Range::kM)) {
    arguments.m = end - begin;
    arguments.a.data += begin * gemm.a.row_stride * gemm.a.type->size;
    arguments.a_scales.data += begin * gemm.a.scales.row_stride * sizeof(float);
    arguments.b.data += group * gemm.b.batch_stride * gemm.b.type->size;
    arguments.reference += begin * gemm.n * sizeof(float);
  } else {
    arguments.first_k = begin;
    arguments.k = end;
    arguments.a_scales.data += group * gemm.a.scales.batch_stride * sizeof(float);
    arguments.reference += group * gemm.m * gemm.n * sizeof(float);
  }
  return arguments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Harness>> Harness::Create(const Gemm& gemm,
                                                         const worker::Prepare& request,
                                                         int least_sets, Timer& timer) {
  std::unique_ptr<Harness> harness(new Harness(gemm, timer));
  KC_RETURN_IF_ERROR(KC_CUDA(cuModuleLoadData, &harness->module_, request.harness_cubin().data()));
  KC_RETURN_IF_ERROR(harness->Allocate(least_sets, request));
  KC_RETURN_IF_ERROR(harness->DetectSharing());
  KC_RETURN_IF_ERROR(timer.Run([&] {
    KC_RETURN_IF_ERROR(harness->Randomize());
    return harness->ComputeReference();
  }));
  return harness;
}

Harness::~Harness() {
  if (hold_stream_ != nullptr) KC_CUDA(cuStreamDestroy, hold_stream_).IgnoreError();
  KC_CUDA(cuMemFree, memory_).IgnoreError();
  KC_CUDA(cuModuleUnload, module_).IgnoreError();
}

absl::Status Harness::Allocate(int least_sets, const worker::Prepare& request) {
  CUdevice device;
  int l2_size;
  size_t free, total;
  KC_RETURN_IF_ERROR(KC_CUDA(cuCtxGetDevice, &device));
  KC_RETURN_IF_ERROR(
      KC_CUDA(cuDeviceGetAttribute, &l2_size, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, device));
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemGetInfo, &free, &total));

  const bool is_small = request.memory() == worker::Prepare::SMALL;
  const size_t limit = is_small ? std::min<size_t>(kSmallBuffers, free / 2) : free / 2;

  a_size_ = Padded(gemm_.a.bytes);
  b_size_ = Padded(gemm_.b.bytes);
  output_size_ = Padded(gemm_.output_bytes());
  workspace_size_ = PackedSize(gemm_.a) + PackedSize(gemm_.b) + (gemm_.conv ? gemm_.b.bytes : 0) +
                    (is_small ? kSmallSpareWorkspace : kSpareWorkspace);
  workspace_size_ = std::max<size_t>(workspace_size_, request.workspace_size());
  for (const Buffer& buffer : gemm_.epilogue_buffers()) epilogue_size_ += Padded(buffer.size);
  const size_t set_size = a_size_ + b_size_ + epilogue_size_ + output_size_;
  const size_t sums_size = gemm_.epilogue ? Padded(gemm_.n * sizeof(float)) : 0;
  const size_t reference_size = Padded(gemm_.outputs() * sizeof(float));
  group_ends_ = GroupEnds(gemm_);
  const size_t bias_size = Padded(gemm_.n * gemm_.output_type->size);
  const size_t a_scales_size = Padded(gemm_.a.scales.bytes);
  const size_t b_scales_size = Padded(gemm_.b.scales.bytes);
  const size_t offsets_size = Padded(group_ends_.size() * sizeof(int32_t));
  const size_t rest = bias_size + a_scales_size + b_scales_size + offsets_size +
                      Padded(workspace_size_) + reference_size + sums_size + Padded(0);
  if (set_size + rest > limit) {
    return absl::ResourceExhaustedError(fmt::format(
        "tuning this needs {}, and may take only {} of the GPU's free {}",
        FormatSize(set_size + rest), is_small ? FormatSize(limit) : "half", FormatSize(free)));
  }
  sets_ = std::min<int64_t>({std::max<int64_t>(least_sets, CeilDiv(2 * int64_t{l2_size}, set_size)),
                             kMaxSets, static_cast<int64_t>((limit - rest) / set_size)});
  size_ = sets_ * set_size + rest;
  spare_ = limit - size_;
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemAlloc, &memory_, size_));

  CUdeviceptr next = memory_;
  const auto take = [&](size_t size) { return std::exchange(next, next + size); };
  a_ = take(sets_ * a_size_);
  b_ = take(sets_ * b_size_);
  bias_ = take(bias_size);
  a_scales_ = take(a_scales_size);
  b_scales_ = take(b_scales_size);
  offsets_ = take(offsets_size);
  epilogue_ = take(sets_ * epilogue_size_);
  output_ = take(sets_ * output_size_);
  workspace_ = take(Padded(workspace_size_));
  reference_ = take(reference_size);
  reference_sums_ = take(sums_size);
  flag_ = take(Padded(0));
  return KC_CUDA(cuMemsetD8Async, reference_, 0, next - reference_, stream_);
}

LaunchBuffers Harness::Buffers(int set) const {
  const auto operand = [&](const Operand& operand, CUdeviceptr address) {
    return Span(address + (operand.misaligned ? operand.type->size : 0), operand.bytes);
  };
  LaunchBuffers buffers = {.a = operand(gemm_.a, a_ + set * a_size_),
                           .b = operand(gemm_.b, b_ + set * b_size_),
                           .bias = Span(bias_, gemm_.n * gemm_.output_type->size),
                           .output = Span(output_ + set * output_size_, gemm_.output_bytes()),
                           .workspace = Span(workspace_, workspace_size_),
                           .a_scales = Span(a_scales_, gemm_.a.scales.bytes),
                           .b_scales = Span(b_scales_, gemm_.b.scales.bytes),
                           .offsets = Span(offsets_, group_ends_.size() * sizeof(int32_t))};
  CUdeviceptr next = epilogue_ + set * epilogue_size_;
  for (const Buffer& buffer : gemm_.epilogue_buffers()) {
    EpilogueSpan(buffers, buffer.id) = Span(next, buffer.size);
    next += Padded(buffer.size);
  }
  return buffers;
}

// Operands are scaled so that the sums have a spread of 1.
absl::Status Harness::Randomize() {
  unsigned seed = 0;
  const auto fill = [&](const char* kernel, CUdeviceptr begin, CUdeviceptr end, int size,
                        float scale) {
    const int64_t count = (end - begin) / size;
    return ForEachElement(kernel,
                          {.values = begin, .count = count, .seed = ++seed, .scale = scale});
  };
  const float scale = std::pow(gemm_.typical_k() * gemm_.summed_batches, -0.25);
  KC_RETURN_IF_ERROR(fill("randomize_a", a_, b_, gemm_.a.type->size, scale));
  KC_RETURN_IF_ERROR(fill("randomize_b", b_, bias_, gemm_.b.type->size, scale));
  KC_RETURN_IF_ERROR(fill("randomize_bias", bias_, a_scales_, gemm_.output_type->size, 1));
  if (gemm_.scaled()) {
    KC_RETURN_IF_ERROR(fill("randomize_scales", a_scales_, offsets_, sizeof(float), kScaleSpread));
  }
  for (int set = 0; set < sets_ && gemm_.epilogue; ++set) {
    const LaunchBuffers buffers = Buffers(set);
    for (size_t i = 0; i < gemm_.epilogue->loads.size(); ++i) {
      const CUdeviceptr begin = AddressOf(buffers.inputs[i]), end = begin + buffers.inputs[i].size;
      KC_RETURN_IF_ERROR(gemm_.epilogue->loads[i] == v1::EpilogueStep::LOAD_COLUMN
                             ? fill("randomize_scales", begin, end, sizeof(float), kScaleSpread)
                             : fill("randomize_bias", begin, end, gemm_.output_type->size, 1));
    }
  }
  if (!gemm_.groups) return absl::OkStatus();
  return KC_CUDA(cuMemcpyHtoDAsync, offsets_, group_ends_.data(), Buffers(0).offsets.size, stream_);
}

absl::Status Harness::ComputeReference() {
  const LaunchBuffers buffers = Buffers(0);
  const auto strided = [](const auto& matrix, DeviceSpan span) {
    return cuda::Strided{AddressOf(span), matrix.row_stride, matrix.k_stride, matrix.batch_stride};
  };
  const cuda::ReferenceArguments whole = {.a = strided(gemm_.a, buffers.a),
                                          .b = strided(gemm_.b, buffers.b),
                                          .a_scales = strided(gemm_.a.scales, buffers.a_scales),
                                          .b_scales = strided(gemm_.b.scales, buffers.b_scales),
                                          .b_rows_per_scale = gemm_.b.scales.rows_per_scale,
                                          .conv = gemm_.conv.value_or(cuda::ConvGeometry{}),
                                          .reference = reference_,
                                          .m = static_cast<int>(gemm_.m),
                                          .n = static_cast<int>(gemm_.n),
                                          .k = static_cast<int>(gemm_.k),
                                          .batch = static_cast<int>(gemm_.batch),
                                          .summed_batches = static_cast<int>(gemm_.summed_batches)};
  if (!gemm_.groups) return AddToReference(whole);
  for (size_t group = 0; group < group_ends_.size(); ++group) {
    const int begin = group == 0 ? 0 : group_ends_[group - 1], end = group_ends_[group];
    if (begin < end) KC_RETURN_IF_ERROR(AddToReference(OfGroup(whole, gemm_, group, begin, end)));
  }
  return absl::OkStatus();
}

absl::Status Harness::AddToReference(cuda::ReferenceArguments arguments) {
  const int64_t tiles = arguments.batch * CeilDiv(arguments.m, cuda::kReferenceTile) *
                        CeilDiv(arguments.n, cuda::kReferenceTile);
  const int64_t depth = int64_t{arguments.k - arguments.first_k} * arguments.summed_batches;
  arguments.slices = std::min(CeilDiv(512, tiles), CeilDiv(depth, kLeastSliceDepth));
  return Launch("reference", tiles * arguments.slices, 256, &arguments);
}

absl::Status Harness::RunAndCompare(const Launcher& launcher) {
  for (const DeviceSpan& output : OutputsAmong(Buffers(0))) {
    KC_RETURN_IF_ERROR(KC_CUDA(cuMemsetD8Async, AddressOf(output) - kGuardSize, kPoison,
                               output.size + 2 * kGuardSize, stream_));
  }
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemsetD8Async, workspace_, kPoison,
                             launcher.workspace_size() + kGuardSize, stream_));
  KC_RETURN_IF_ERROR(launcher.Launch(Buffers(0), stream_));
  if (gemm_.epilogue) return CompareEpilogue();
  return ForEachElement("compare", {.values = output_,
                                    .count = gemm_.outputs(),
                                    .reference = reference_,
                                    .bias = bias_,
                                    .flag = flag_,
                                    .n = static_cast<int>(gemm_.n),
                                    .tolerance = gemm_.tolerance()});
}

absl::Status Harness::CompareEpilogue() {
  const LaunchBuffers buffers = Buffers(0);
  KC_RETURN_IF_ERROR(KC_CUDA(cuMemsetD32Async, reference_sums_, 0, gemm_.n, stream_));
  KC_RETURN_IF_ERROR(ForEachEight("compare_epilogue", buffers));
  if (!gemm_.epilogue->sums_columns) return absl::OkStatus();
  // A few terms of a long sum are rounded the other way.
  const float growth = std::max(1.0, std::sqrt(gemm_.m) / 16);
  return ForEachElement("compare", {.values = AddressOf(buffers.column_sums),
                                    .count = gemm_.n,
                                    .reference = reference_sums_,
                                    .flag = flag_,
                                    .n = static_cast<int>(gemm_.n),
                                    .tolerance = gemm_.tolerance() * growth});
}

absl::Status Harness::Check(const Launcher& launcher) {
  const size_t workspace_size = launcher.workspace_size();
  if (workspace_size > workspace_size_) {
    return absl::ResourceExhaustedError(
        fmt::format("it needs a workspace of {}", FormatSize(workspace_size)));
  }
  KC_RETURN_IF_ERROR(timer_.Run([&] { return RunAndCompare(launcher); }));
  KC_ASSIGN_OR_RETURN(const bool wrong, TakeFlag());
  if (wrong) return absl::DataLossError("it gives wrong numbers");
  std::vector<CUdeviceptr> guards = {workspace_ + workspace_size};
  for (const DeviceSpan& output : OutputsAmong(Buffers(0))) {
    guards.insert(guards.end(), {AddressOf(output) - kGuardSize, AddressOf(output) + output.size});
  }
  for (const CUdeviceptr guard : guards) {
    KC_ASSIGN_OR_RETURN(const bool intact, IsPoisoned(guard));
    if (!intact) return absl::DataLossError("it writes outside of its buffers");
  }
  return absl::OkStatus();
}

absl::Status Harness::ApplyEpilogue(const LaunchBuffers& buffers) {
  if (gemm_.epilogue) return ForEachEight("apply_epilogue", buffers);
  if (gemm_.activation == v1::Matmul::NONE) return absl::OkStatus();
  return ForEachElement("activate",
                        {.values = AddressOf(buffers.output), .count = gemm_.outputs()});
}

absl::Status Harness::DetectSharing() {
  // Longer than the slice of time that the driver gives to one process.
  const cuda::ElementArguments arguments = {.count = 5'000'000, .flag = flag_};
  KC_RETURN_IF_ERROR(Launch("watch", 1, 1, &arguments));
  KC_ASSIGN_OR_RETURN(const unsigned nanoseconds, TakeFlag());
  timer_.RecordTimeSlice(nanoseconds / 1e3);
  return absl::OkStatus();
}

absl::Status Harness::Spin(int64_t nanoseconds) {
  const cuda::ElementArguments arguments = {.count = nanoseconds};
  return Launch("watch", 1, 1, &arguments);
}

absl::Status Harness::Hold(int multiprocessors) {
  constexpr int kThreads = 512, kSharedMemory = 100'000;  // About as much as NCCL's blocks have.
  if (hold_stream_ == nullptr) {
    KC_RETURN_IF_ERROR(KC_CUDA(cuStreamCreate, &hold_stream_, CU_STREAM_NON_BLOCKING));
  }
  CUfunction function;
  KC_RETURN_IF_ERROR(KC_CUDA(cuModuleGetFunction, &function, module_, "hold"));
  KC_RETURN_IF_ERROR(KC_CUDA(cuFuncSetAttribute, function,
                             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, kSharedMemory));
  KC_RETURN_IF_ERROR(KC_CUDA(cuStreamSynchronize, hold_stream_));
  cuda::ElementArguments arguments = {
      .count = 500'000'000, .flag = flag_ + sizeof(unsigned), .seed = ++holds_};
  void* parameters[] = {&arguments};
  return KC_CUDA(cuLaunchKernel, function, multiprocessors, 1, 1, kThreads, 1, 1, kSharedMemory,
                 hold_stream_, parameters, nullptr);
}

absl::Status Harness::EndHold() {
  return KC_CUDA(cuMemsetD32Async, flag_ + sizeof(unsigned), holds_, 1, stream_);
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

absl::Status Harness::ForEachEight(const char* kernel, const LaunchBuffers& buffers) {
  cuda::UnfusedArguments arguments = {.outputs = {AddressOf(buffers.output)},
                                      .column_sums = reference_sums_,
                                      .reference = reference_,
                                      .flag = flag_,
                                      .m = static_cast<int>(gemm_.m),
                                      .n = static_cast<int>(gemm_.n),
                                      .tolerance = gemm_.tolerance()};
  std::ranges::transform(buffers.inputs, arguments.inputs, AddressOf);
  std::ranges::transform(buffers.more_outputs, arguments.outputs + 1, AddressOf);
  return Launch(kernel, std::min<int64_t>(CeilDiv(gemm_.outputs(), 2048), 8192), 256, &arguments);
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
