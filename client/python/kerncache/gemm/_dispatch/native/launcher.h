// Launches plans, and fills in the size that they leave open.

#ifndef KERNCACHE_DISPATCH_LAUNCHER_H_
#define KERNCACHE_DISPATCH_LAUNCHER_H_

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "driver.h"
#include "interface.h"

namespace kerncache {

// By Plan.Buffer, less 1: A, B, BIAS, OUTPUT, WORKSPACE, A_SCALES, B_SCALES, OFFSETS.
using Buffers = std::array<const void*, 8>;

// Thread-safe.
class Launcher {
 public:
  // Uses the current context, and returns a CUresult.
  int Launch(const Plan& plan, int64_t size, const Buffers& buffers, void* stream) {
    void* context = nullptr;
    if (const int error = driver_.get_context(&context)) return error;
    if (context == nullptr) return kErrorInvalidContext;
    for (const Step& step : plan.steps) {
      void* function = nullptr;
      if (const int error = Load(context, step, function)) return error;
      if (const int error = LaunchStep(step, function, size, buffers, stream)) return error;
    }
    return 0;
  }

  bool IsCapturing(void* stream) const {
    int status = 0;
    return driver_.is_capturing(stream, &status) != 0 || status != 0;
  }

 private:
  static constexpr size_t kMaxArgumentSize = 4096;

  struct Kernel {
    void* function = nullptr;
    uint32_t shared_memory = 0;  // The most that any step has asked for.
  };

  static int64_t Evaluate(const Formula& formula, int64_t size) {
    const int64_t steps = (size + formula.divisor - 1) / formula.divisor;
    return std::clamp<int64_t>(steps * formula.multiplier + formula.addend, 0, formula.limit);
  }

  // A kernel is loaded at its first use, as PyTorch's own are.
  int Load(void* context, const Step& step, void*& function) {
    const std::lock_guard lock(mutex_);
    Kernel& kernel = kernels_[{context, step.cubin}];
    if (kernel.function == nullptr) {
      void* module = nullptr;
      if (const int error = driver_.load_module(&module, step.cubin)) return error;
      if (const int error = driver_.get_function(&kernel.function, module, step.entry_point)) {
        return error;
      }
    }
    function = kernel.function;
    if (step.shared_memory <= kernel.shared_memory) return 0;
    const int error =
        driver_.set_attribute(function, kMaxDynamicSharedSizeBytes, step.shared_memory);
    if (error == 0) kernel.shared_memory = step.shared_memory;
    return error;
  }

  int Encode(const TensorMap& map, int64_t size, const void* address, void* target) const {
    auto sizes = map.sizes;
    auto box = map.box;
    sizes[1] = Evaluate(map.open_size, size);
    box[1] = Evaluate(map.open_box, size);
    if (map.is_im2col) {
      return driver_.encode_im2col(target, map.data_type, map.rank, address, sizes.data(),
                                   map.strides.data(), map.lower_corner.data(),
                                   map.upper_corner.data(), box[0], box[1],
                                   map.element_strides.data(), 0, map.swizzle, map.l2_promotion, 0);
    }
    return driver_.encode_tiled(target, map.data_type, map.rank, address, sizes.data(),
                                map.strides.data(), box.data(), map.element_strides.data(), 0,
                                map.swizzle, map.l2_promotion, 0);
  }

  int LaunchStep(const Step& step, void* function, int64_t size, const Buffers& buffers,
                 void* stream) const {
    alignas(128) char argument[kMaxArgumentSize];
    std::ranges::copy(step.argument, argument);
    for (const Word& word : step.words) {
      const auto value = static_cast<int32_t>(Evaluate(word.value, size));
      std::memcpy(argument + word.argument_offset, &value, sizeof(value));
    }
    for (const Patch& patch : step.patches) {
      const void* address = static_cast<const char*>(buffers[patch.buffer]) + patch.buffer_offset;
      char* target = argument + patch.argument_offset;
      if (patch.tensor_map == nullptr) {
        std::memcpy(target, &address, sizeof(address));
      } else if (const int error = Encode(*patch.tensor_map, size, address, target)) {
        return error;
      }
    }

    LaunchAttribute attributes[2] = {};
    LaunchConfig config = {.grid = {static_cast<uint32_t>(Evaluate(step.grid, size)), 1, 1},
                           .block = {step.block, 1, 1},
                           .shared_memory = step.shared_memory,
                           .stream = stream,
                           .attributes = attributes,
                           .attribute_count = 0};
    if (step.cluster > 1) {
      attributes[config.attribute_count++] = {kClusterDimension, {step.cluster, 1, 1}};
    }
    if (step.early_start) {
      attributes[config.attribute_count++] = {kProgrammaticStreamSerialization, {1}};
    }
    void* parameters[] = {argument};
    return driver_.launch(&config, function, parameters, nullptr);
  }

  const Driver driver_;
  std::mutex mutex_;
  std::map<std::pair<void*, const char*>, Kernel> kernels_;  // By context and cubin.
};

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_LAUNCHER_H_
