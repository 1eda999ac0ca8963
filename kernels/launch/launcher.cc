#include "launcher.h"

#include <atomic>
#include <cstring>
#include <string>
#include <tuple>

#include "driver.h"
#include "weak_cache.h"

namespace kerncache::launch {

// It stands for another stream in each thread.
static void* const kStreamPerThread = reinterpret_cast<void*>(2);

static bool WantsTileCounter(const Step& step) {
  return step.argument.starts_with("\xff\xff\xff\xff");
}

// One entry point of a cubin, in one context. Thread-safe.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() {
    if (module_ != nullptr) Cuda().unload_module(module_);
  }

  int LoadFor(const Step& step) {
    constexpr int kMaxDynamicSharedSizeBytes = 8;
    const std::lock_guard lock(load_mutex_);
    if (module_ == nullptr) KC_TRY(Cuda().load_module(&module_, step.cubin->data()));
    if (function_ == nullptr) {
      KC_TRY(Cuda().get_function(&function_, module_, step.entry_point.c_str()));
    }
    if (size_t bytes = 0; WantsTileCounter(step) && counters_ == 0) {
      Cuda().get_global(nullptr, &bytes, module_, "tile_counters");
      counters_ = bytes / sizeof(int32_t);
    }
    if (step.shared_memory <= shared_memory_) return 0;
    KC_TRY(Cuda().set_attribute(function_, kMaxDynamicSharedSizeBytes, step.shared_memory));
    shared_memory_ = step.shared_memory;
    return 0;
  }

  void* function() const { return function_; }

  // Launches on one stream follow each other, and so share a counter. A graph can be replayed on
  // any stream, so what it captures gets its own. Without a free one, the argument stays as it is.
  void AssignTileCounter(void* stream, char* argument) {
    if (stream == kStreamPerThread) return;
    const Capture capture = CaptureOf(stream);
    if (capture.active && capture.id == 0) return;

    const std::pair key(stream, capture.id);
    const std::lock_guard lock(counter_mutex_);
    if (assigned_.size() + 1 < counters_) assigned_.try_emplace(key, assigned_.size() + 1);
    if (const auto found = assigned_.find(key); found != assigned_.end()) {
      std::memcpy(argument, &found->second, sizeof(int32_t));
    }
  }

 private:
  std::mutex load_mutex_;
  void* module_ = nullptr;
  void* function_ = nullptr;
  uint32_t shared_memory_ = 0;  // The most that any step has asked for.
  std::atomic<size_t> counters_ = 0;

  std::mutex counter_mutex_;
  std::map<std::pair<void*, uint64_t>, int32_t> assigned_;  // By stream and capture.
};

namespace {

struct LaunchAttribute {
  int id;
  alignas(8) uint32_t value[16];
};

struct LaunchConfig {
  uint32_t grid[3], block[3];
  uint32_t shared_memory;
  void* stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

constexpr int kClusterDimension = 4;
constexpr int kProgrammaticStreamSerialization = 6;

int Encode(const TensorMap& map, int64_t size, const void* address, void* target) {
  constexpr uint32_t kOnes[kMaxRank] = {1, 1, 1, 1, 1};
  const auto rank = static_cast<uint32_t>(map.sizes.size());
  uint64_t sizes[kMaxRank] = {};
  uint32_t box[kMaxRank] = {};
  std::ranges::copy(map.sizes, sizes);
  std::ranges::copy(map.box, box);
  sizes[1] = map.open_size.At(size, sizes[1]);
  box[1] = map.open_box.At(size, box[1]);
  if (const std::optional<Im2col>& im2col = map.im2col) {
    return Cuda().encode_im2col(target, map.data_type, rank, address, sizes, map.strides.data(),
                                im2col->lower_corner.data(), im2col->upper_corner.data(), box[0],
                                box[1], im2col->element_strides.data(), 0, map.swizzle,
                                map.l2_promotion, 0);
  }
  return Cuda().encode_tiled(target, map.data_type, rank, address, sizes, map.strides.data(), box,
                             kOnes, 0, map.swizzle, map.l2_promotion, 0);
}

int LaunchStep(const Step& step, Kernel& kernel, int64_t size, const void* const* addresses,
               void* stream) {
  alignas(128) char argument[kMaxArgumentSize];
  step.argument.copy(argument, sizeof(argument));
  if (WantsTileCounter(step)) kernel.AssignTileCounter(stream, argument);
  for (const Word& word : step.open_words) {
    const auto value = static_cast<int32_t>(word.value.At(size, 0));
    std::memcpy(argument + word.argument_offset, &value, sizeof(value));
  }
  for (const Patch& patch : step.patches) {
    const void* address =
        static_cast<const char*>(addresses[patch.buffer - 1]) + patch.buffer_offset;
    char* target = argument + patch.argument_offset;
    if (patch.tensor_map) {
      KC_TRY(Encode(*patch.tensor_map, size, address, target));
    } else {
      std::memcpy(target, &address, sizeof(address));
    }
  }

  LaunchAttribute attributes[2] = {};
  LaunchConfig config = {.grid = {static_cast<uint32_t>(step.open_grid.At(size, step.grid)), 1, 1},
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
  return Cuda().launch(&config, kernel.function(), parameters, nullptr);
}

// A buffer as far as the plan uses it.
struct Extent {
  std::string name;
  uintptr_t start;
  size_t size;
  bool is_written;
};

}  // namespace
}  // namespace kerncache::launch

namespace launch = kerncache::launch;

uint64_t KerncachePlan::workspace_size() const {
  const auto need =
      std::ranges::find(plan_.requirements, launch::kWorkspace, &launch::Requirement::buffer);
  return need == plan_.requirements.end() ? 0 : need->size;
}

int KerncachePlan::Check(int64_t open_size, std::span<const KerncacheBuffer> buffers) const {
  const auto refuse = [](const std::string& why) { return Fail(launch::kInvalidArgument, why); };
  std::vector<launch::Extent> extents;
  for (const launch::Requirement& need : plan_.requirements) {
    const KerncacheBuffer given =
        need.buffer <= buffers.size() ? buffers[need.buffer - 1] : KerncacheBuffer{};
    const launch::Extent extent = {
        .name = launch::kBufferNames[need.buffer - 1],
        .start = reinterpret_cast<uintptr_t>(given.data),
        .size = static_cast<size_t>(need.open_size.At(open_size, need.size)),
        .is_written = launch::IsWritten(need.buffer)};
    if (const size_t size = given.data == nullptr ? 0 : given.size; size < extent.size) {
      return refuse(extent.name + " has " + std::to_string(size) + " bytes, and the plan needs " +
                    std::to_string(extent.size));
    }
    if (extent.start % need.alignment != 0) {
      return refuse(extent.name + " is not aligned to " + std::to_string(need.alignment) +
                    " bytes");
    }
    for (const launch::Extent& other : extents) {
      if ((extent.is_written || other.is_written) && other.start < extent.start + extent.size &&
          extent.start < other.start + other.size) {
        return refuse(extent.name + " overlaps " + other.name);
      }
    }
    extents.push_back(extent);
  }
  return 0;
}

int KerncachePlan::Load() {
  const Kernels* kernels = nullptr;
  return Load(kernels);
}

int KerncachePlan::Load(const Kernels*& kernels) {
  using Key = std::tuple<uint64_t, const void*, std::string>;
  static auto& shared = *new launch::WeakCache<Key, launch::Kernel>;
  uint64_t context = 0;
  KC_TRY(launch::Cuda().get_context_id(nullptr, &context));
  std::unique_lock lock(mutex_);
  auto found = kernels_.find(context);
  if (found == kernels_.end()) {
    lock.unlock();
    const launch::RelaxedCaptureMode relaxed;
    Kernels loaded;
    for (const launch::Step& step : plan_.steps) {
      loaded.push_back(shared.Get({context, step.cubin.get(), step.entry_point}));
      KC_TRY(loaded.back()->LoadFor(step));
    }
    lock.lock();
    found = kernels_.try_emplace(context, std::move(loaded)).first;
  }
  kernels = &found->second;
  return 0;
}

int KerncachePlan::Launch(int64_t open_size, const void* const* addresses, void* stream) {
  const Kernels* kernels = nullptr;
  KC_TRY(Load(kernels));
  for (size_t i = 0; i < plan_.steps.size(); ++i) {
    KC_TRY(launch::LaunchStep(plan_.steps[i], *(*kernels)[i], open_size, addresses, stream));
  }
  return 0;
}
