// A plan has only varints and byte strings, so this reads protobuf's encoding itself. A job's
// process may hold any release of that library, or none.

#include "plan.h"

#include <concepts>

#include "weak_cache.h"

namespace kerncache::launch {
namespace {

constexpr size_t kTensorMapSize = 128, kTensorMapAlignment = 64;

struct Field {
  uint64_t value = 0;
  std::optional<std::string_view> bytes;  // Set instead, if it has a length.
};

bool TakeVarint(std::string_view& bytes, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

template <typename T>
concept Message = requires(T message) {
  message.fields();
};

template <Message T>
bool Assign(const Field& field, T& message);

template <std::integral T>
bool Assign(const Field& field, T& number) {
  number = static_cast<T>(field.value);
  return !field.bytes;
}

bool Assign(const Field& field, std::string& text) {
  text = field.bytes.value_or("");
  return field.bytes.has_value();
}

bool Assign(const Field& field, Cubin& cubin) {
  static auto& cubins = *new WeakCache<std::string, const std::string>;
  if (!field.bytes) return false;
  const std::string bytes(*field.bytes);
  cubin = cubins.Get(bytes, bytes);
  return true;
}

template <typename T>
bool Assign(const Field& field, std::optional<T>& message) {
  return Assign(field, message.emplace());
}

template <typename T>
bool Assign(const Field& field, std::vector<T>& list) {
  if (Message<T> || !field.bytes) return Assign(field, list.emplace_back());
  for (std::string_view packed = *field.bytes; !packed.empty();) {
    Field item;
    if (!TakeVarint(packed, item.value) || !Assign(item, list.emplace_back())) return false;
  }
  return true;
}

template <Message T>
bool Assign(const Field& field, T& message) {
  constexpr uint64_t kVarint = 0, kLength = 2;
  for (std::string_view bytes = field.bytes.value_or(""); !bytes.empty();) {
    uint64_t tag = 0;
    Field inner;
    if (!TakeVarint(bytes, tag) || !TakeVarint(bytes, inner.value)) return false;
    if (tag % 8 == kLength && inner.value <= bytes.size()) {
      inner.bytes = bytes.substr(0, inner.value);
      bytes.remove_prefix(inner.value);
    } else if (tag % 8 != kVarint) {
      return false;
    }
    const auto assign_to_its_member = [&](auto&... members) {
      uint64_t number = 0;
      return ((++number == tag / 8 && Assign(inner, members)) || ...);
    };
    if (!std::apply(assign_to_its_member, message.fields())) return false;
  }
  return field.bytes.has_value();
}

bool IsWhole(const TensorMap& map) {
  const size_t rank = map.sizes.size();
  if (rank < 2 || rank > kMaxRank || map.strides.size() != rank - 1) return false;
  if (!map.im2col) return map.box.size() == rank;
  return map.box.size() == 2 && map.im2col->element_strides.size() == rank &&
         map.im2col->lower_corner.size() == rank - 2 && map.im2col->upper_corner.size() == rank - 2;
}

bool IsWhole(const Step& step, const Plan& plan) {
  const auto word_fits = [&](const Word& word) {
    return word.argument_offset + sizeof(int32_t) <= step.argument.size();
  };
  const auto patch_fits = [&](const Patch& patch) {
    const size_t size = patch.tensor_map ? kTensorMapSize : sizeof(void*);
    return patch.argument_offset + size <= step.argument.size() &&
           (!patch.tensor_map ||
            (IsWhole(*patch.tensor_map) && patch.argument_offset % kTensorMapAlignment == 0)) &&
           std::ranges::count(plan.requirements, patch.buffer, &Requirement::buffer) == 1;
  };
  return step.cubin != nullptr && step.argument.size() <= kMaxArgumentSize &&
         std::ranges::all_of(step.open_words, word_fits) &&
         std::ranges::all_of(step.patches, patch_fits);
}

}  // namespace

std::optional<Plan> Plan::Read(std::string_view bytes) {
  Plan plan;
  if (!Assign({.bytes = bytes}, plan) || plan.version < 1 || plan.version > 2) return std::nullopt;
  for (const Requirement& need : plan.requirements) {
    if (need.buffer < 1 || need.buffer > kBufferNames.size() || need.alignment == 0) {
      return std::nullopt;
    }
  }
  for (const Step& step : plan.steps) {
    if (!IsWhole(step, plan)) return std::nullopt;
  }
  return plan;
}

}  // namespace kerncache::launch
