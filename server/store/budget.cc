#include "server/store/budget.h"

#include <algorithm>

#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::store {
namespace {

uint64_t Share(uint64_t max_size, const UsageMap& usage) {
  const auto holders = std::ranges::count_if(usage, [](auto& one) { return one.second.used > 0; });
  return max_size / std::max<uint64_t>(holders, 1);
}

uint64_t Ceiling(const Budget& budget, const std::string& space) {
  const uint64_t quota = budget.QuotaOf(space);
  return quota == 0 ? budget.max_size : std::min(quota, budget.max_size);
}

}  // namespace

uint64_t Budget::QuotaOf(const std::string& space) const {
  const auto found = quotas.find(space);
  return found == quotas.end() ? default_quota : found->second;
}

std::optional<Budget::Shortfall> Budget::ShortfallOf(UsageMap usage, const std::string& space,
                                                     uint64_t bytes) const {
  usage[space].used += bytes;
  if (usage[space].used > Ceiling(*this, space)) return Shortfall{{space}};
  const uint64_t total = TotalUsed(usage);
  if (total <= max_size) return std::nullopt;

  const uint64_t share = Share(max_size, usage);
  Shortfall shortfall;
  for (const auto& [name, one] : usage) {
    if (one.used > share) shortfall.evict_from.push_back(name);
  }
  std::ranges::stable_sort(shortfall.evict_from, std::greater(),
                           [&](const std::string& name) { return usage[name].used; });
  shortfall.may_exceed_budget = usage[space].used <= share && total <= max_size + max_size / 8;
  return shortfall;
}

absl::Status Budget::CheckFits(UsageMap usage, const std::string& space, uint64_t bytes) const {
  usage[space].used += bytes;
  const uint64_t share = Share(max_size, usage);
  uint64_t room = max_size;
  for (const auto& [name, one] : usage) {
    if (name != space) room -= std::min(room, std::max(one.pinned, std::min(one.used, share)));
  }
  room = std::min(room, Ceiling(*this, space));
  room -= std::min(room, usage[space].pinned);
  if (bytes <= room) return absl::OkStatus();

  const uint64_t quota = QuotaOf(space);
  return absl::ResourceExhaustedError(fmt::format(
      "a value of {} does not fit: namespace {} has room for {} ({}the cache's max size is {})",
      FormatSize(bytes), Quote(space), FormatSize(room),
      quota == 0 ? "" : fmt::format("its quota is {}; ", FormatSize(quota)), FormatSize(max_size)));
}

absl::Status Budget::CheckPins(UsageMap usage, const std::string& space, uint64_t bytes) const {
  usage[space].pinned += bytes;
  uint64_t total = 0;
  for (const auto& [name, one] : usage) total += one.pinned;
  const uint64_t limit = Ceiling(*this, space) / 4;
  if (usage[space].pinned > limit) {
    return absl::ResourceExhaustedError(
        fmt::format("namespace {} may pin {}, a quarter of its space, and this would make it {}",
                    Quote(space), FormatSize(limit), FormatSize(usage[space].pinned)));
  }
  if (total <= max_size / 2) return absl::OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "all namespaces together may pin {}, half of the max size", FormatSize(max_size / 2)));
}

uint64_t TotalUsed(const UsageMap& usage) {
  uint64_t total = 0;
  for (const auto& [name, one] : usage) total += one.used;
  return total;
}

uint64_t TotalMemory(const UsageMap& usage) {
  uint64_t total = 0;
  for (const auto& [name, one] : usage) total += one.memory;
  return total;
}

UsageMap InMemory(UsageMap usage) {
  for (auto& [name, one] : usage) {
    one.used = one.memory;
    one.pinned = one.pinned_memory;
  }
  return usage;
}

}  // namespace kerncache::store
