#include "kerncache/launcher.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <utility>

#include "client/cpp/launch/driver.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

using Plan = v1::Plan;

constexpr size_t kMaxArgumentSize = 4096;
constexpr int kMaxRank = 5;

bool Understood(const Plan::TensorMap& map) {
  const int rank = map.sizes_size();
  if (rank > kMaxRank || map.strides_size() != rank - 1) return false;
  if (!map.has_im2col()) return map.box_size() == rank;
  return map.box_size() == 2 && map.im2col().element_strides_size() == rank &&
         map.im2col().lower_corner_size() == rank - 2 &&
         map.im2col().upper_corner_size() == rank - 2;
}

bool Understood(const Plan::Patch& patch, const Plan::Step& step, const Plan& plan) {
  const size_t size = patch.has_tensor_map() ? sizeof(CUtensorMap) : sizeof(CUdeviceptr);
  return patch.argument_offset() + size <= step.argument().size() &&
         (!patch.has_tensor_map() || Understood(patch.tensor_map())) &&
         std::ranges::count(plan.requirements(), patch.buffer(), &Plan::Requirement::buffer) == 1;
}

// Also drops the plan's unknown fields.
bool Understood(Plan& plan) {
  const size_t size = plan.ByteSizeLong();
  plan.DiscardUnknownFields();
  if (plan.version() != 1 || plan.ByteSizeLong() != size) return false;
  for (const Plan::Requirement& need : plan.requirements()) {
    if (need.buffer() < Plan::A || need.buffer() > Plan::OFFSETS || need.alignment() == 0) {
      return false;
    }
  }
  for (const Plan::Step& step : plan.steps()) {
    if (step.argument().size() > kMaxArgumentSize) return false;
    for (const Plan::Patch& patch : step.patches()) {
      if (!Understood(patch, step, plan)) return false;
    }
  }
  return true;
}

const DeviceSpan& Find(const LaunchBuffers& buffers, Plan::Buffer buffer) {
  const DeviceSpan* const spans[] = {&buffers.a,        &buffers.b,         &buffers.bias,
                                     &buffers.output,   &buffers.workspace, &buffers.a_scales,
                                     &buffers.b_scales, &buffers.offsets};
  return *spans[buffer - Plan::A];
}

uintptr_t AddressOf(const LaunchBuffers& buffers, Plan::Buffer buffer) {
  return reinterpret_cast<uintptr_t>(Find(buffers, buffer).data);
}

absl::Status CheckBuffers(const Plan& plan, const LaunchBuffers& buffers) {
  for (const Plan::Requirement& need : plan.requirements()) {
    const std::string& name = Plan::Buffer_Name(need.buffer());
    const uintptr_t address = AddressOf(buffers, need.buffer());
    const size_t size = address == 0 ? 0 : Find(buffers, need.buffer()).size;
    if (size < need.size()) {
      return absl::InvalidArgumentError(
          fmt::format("{} has {} bytes, and the plan needs {}", name, size, need.size()));
    }
    if (address % need.alignment() != 0) {
      return absl::InvalidArgumentError(
          fmt::format("{} is not aligned to {} bytes", name, need.alignment()));
    }
    if (need.buffer() != Plan::OUTPUT && need.buffer() != Plan::WORKSPACE) continue;
    for (const Plan::Requirement& other : plan.requirements()) {
      const uintptr_t start = AddressOf(buffers, other.buffer());
      if (&other != &need && start < address + need.size() && address < start + other.size()) {
        return absl::InvalidArgumentError(
            fmt::format("{} overlaps {}", name, Plan::Buffer_Name(other.buffer())));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Encode(const Plan::TensorMap& map, void* address, CUtensorMap* target) {
  const auto type = static_cast<CUtensorMapDataType>(map.data_type());
  const auto swizzle = static_cast<CUtensorMapSwizzle>(map.swizzle());
  const auto promotion = static_cast<CUtensorMapL2promotion>(map.l2_promotion());
  if (map.has_im2col()) {
    const Plan::TensorMap::Im2col& im2col = map.im2col();
    return KC_CUDA(cuTensorMapEncodeIm2col, target, type, map.sizes_size(), address,
                   map.sizes().data(), map.strides().data(), im2col.lower_corner().data(),
                   im2col.upper_corner().data(), map.box(0), map.box(1),
                   im2col.element_strides().data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                   promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  constexpr cuuint32_t kOnes[kMaxRank] = {1, 1, 1, 1, 1};
  return KC_CUDA(cuTensorMapEncodeTiled, target, type, map.sizes_size(), address,
                 map.sizes().data(), map.strides().data(), map.box().data(), kOnes,
                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

absl::Status Apply(const Plan::Patch& patch, const LaunchBuffers& buffers, char* argument) {
  const uintptr_t address = AddressOf(buffers, patch.buffer()) + patch.buffer_offset();
  char* target = argument + patch.argument_offset();
  if (patch.has_tensor_map()) {
    return Encode(patch.tensor_map(), reinterpret_cast<void*>(address),
                  reinterpret_cast<CUtensorMap*>(target));
  }
  std::memcpy(target, &address, sizeof(address));
  return absl::OkStatus();
}

absl::Status LaunchStep(const Plan::Step& step, CUfunction function, const LaunchBuffers& buffers,
                        CUstream stream) {
  alignas(CUtensorMap) char argument[kMaxArgumentSize];
  step.argument().copy(argument, sizeof(argument));
  for (const Plan::Patch& patch : step.patches()) {
    KC_RETURN_IF_ERROR(Apply(patch, buffers, argument));
  }

  CUlaunchAttribute attributes[2] = {};
  CUlaunchConfig config = {step.grid(), 1,          1, step.block(), 1, 1, step.shared_memory(),
                           stream,      attributes, 0};
  if (step.cluster() > 1) {
    attributes[config.numAttrs++] = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                     .value = {.clusterDim = {step.cluster(), 1, 1}}};
  }
  if (step.early_start()) {
    attributes[config.numAttrs++] = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                     .value = {.programmaticStreamSerializationAllowed = 1}};
  }
  void* parameters[] = {argument};
  return KC_CUDA(cuLaunchKernelEx, &config, function, parameters, nullptr);
}

}  // namespace

absl::StatusOr<Launcher> Launcher::Load(v1::Plan plan) {
  if (!Understood(plan)) {
    return absl::UnimplementedError("the plan is malformed, or newer than this library");
  }
  Launcher launcher;
  for (const Plan::Step& step : plan.steps()) {
    CUmodule module;
    KC_RETURN_IF_ERROR(KC_CUDA(cuModuleLoadData, &module, step.cubin().data()));
    Kernel& kernel = launcher.kernels_.emplace_back();
    kernel.module.reset(module, [](CUmodule m) { KC_CUDA(cuModuleUnload, m).IgnoreError(); });
    KC_RETURN_IF_ERROR(
        KC_CUDA(cuModuleGetFunction, &kernel.function, module, step.entry_point().c_str()));
    KC_RETURN_IF_ERROR(KC_CUDA(cuFuncSetAttribute, kernel.function,
                               CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               step.shared_memory()));
  }
  launcher.plan_ = std::move(plan);
  return launcher;
}

size_t Launcher::workspace_size() const {
  const auto need =
      std::ranges::find(plan_.requirements(), Plan::WORKSPACE, &Plan::Requirement::buffer);
  return need == plan_.requirements().end() ? 0 : need->size();
}

absl::Status Launcher::Launch(const LaunchBuffers& buffers, CUstream stream) const {
  KC_RETURN_IF_ERROR(CheckBuffers(plan_, buffers));
  for (int i = 0; i < plan_.steps_size(); ++i) {
    KC_RETURN_IF_ERROR(LaunchStep(plan_.steps(i), kernels_[i].function, buffers, stream));
  }
  return absl::OkStatus();
}

}  // namespace kerncache
