// The messages of tuner.proto's Plan. Each lists its fields in the order of their numbers.

#ifndef KERNCACHE_KERNELS_LAUNCH_PLAN_H_
#define KERNCACHE_KERNELS_LAUNCH_PLAN_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace kerncache::launch {

// By Plan.Buffer, less 1.
inline constexpr std::array kBufferNames = {
    "A",       "B",       "BIAS",    "OUTPUT",  "WORKSPACE", "A_SCALES", "B_SCALES",
    "OFFSETS", "INPUT_1", "INPUT_2", "INPUT_3", "OUTPUT_2",  "OUTPUT_3", "COLUMN_SUMS"};
inline constexpr uint32_t kOutput = 4, kWorkspace = 5, kSecondOutput = 12;

inline bool IsWritten(uint32_t buffer) {
  return buffer == kOutput || buffer == kWorkspace || buffer >= kSecondOutput;
}

inline constexpr size_t kMaxArgumentSize = 4096;
inline constexpr size_t kMaxRank = 5;

struct Formula {
  auto fields() { return std::tie(divisor, multiplier, addend, limit); }

  // Returns `plain` if there is no formula.
  int64_t At(int64_t size, int64_t plain) const {
    if (divisor <= 0) return plain;
    const int64_t value = (size + divisor - 1) / divisor * multiplier + addend;
    return std::clamp<int64_t>(value, 0, limit > 0 ? limit : INT64_MAX);
  }

  int64_t divisor = 0, multiplier = 0, addend = 0, limit = 0;
};

struct Word {
  auto fields() { return std::tie(argument_offset, value); }

  uint32_t argument_offset = 0;
  Formula value;
};

struct Requirement {
  auto fields() { return std::tie(buffer, size, alignment, open_size); }

  uint32_t buffer = 0;
  uint64_t size = 0;
  uint32_t alignment = 0;
  Formula open_size;
};

struct Im2col {
  auto fields() { return std::tie(lower_corner, upper_corner, element_strides); }

  std::vector<int32_t> lower_corner, upper_corner;
  std::vector<uint32_t> element_strides;
};

struct TensorMap {
  auto fields() {
    return std::tie(data_type, sizes, strides, box, swizzle, l2_promotion, im2col, open_size,
                    open_box);
  }

  uint32_t data_type = 0;
  std::vector<uint64_t> sizes, strides;
  std::vector<uint32_t> box;
  uint32_t swizzle = 0, l2_promotion = 0;
  std::optional<Im2col> im2col;
  Formula open_size, open_box;
};

struct Patch {
  auto fields() { return std::tie(argument_offset, buffer, buffer_offset, tensor_map); }

  uint32_t argument_offset = 0, buffer = 0;
  uint64_t buffer_offset = 0;
  std::optional<TensorMap> tensor_map;
};

// Equal ones have one address.
using Cubin = std::shared_ptr<const std::string>;

struct Step {
  auto fields() {
    return std::tie(cubin, entry_point, grid, block, cluster, shared_memory, early_start, argument,
                    patches, open_grid, open_words);
  }

  Cubin cubin;
  std::string entry_point;
  uint32_t grid = 0, block = 0, cluster = 0, shared_memory = 0;
  bool early_start = false;
  std::string argument;
  std::vector<Patch> patches;
  Formula open_grid;
  std::vector<Word> open_words;
};

struct Plan {
  // Returns nothing for a plan that is malformed, or has a version, field or buffer that is
  // unknown.
  static std::optional<Plan> Read(std::string_view bytes);

  auto fields() { return std::tie(version, problem, requirements, steps, prefer_cublas); }

  uint32_t version = 0;
  std::string problem;  // Serialized.
  std::vector<Requirement> requirements;
  std::vector<Step> steps;
  bool prefer_cublas = false;
};

}  // namespace kerncache::launch

#endif  // KERNCACHE_KERNELS_LAUNCH_PLAN_H_
