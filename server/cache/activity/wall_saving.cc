#include "server/cache/activity/wall_saving.h"

#include <algorithm>

#include "server/cache/requests.h"

namespace kerncache::cache {

WallSaving::WallSaving(absl::Duration total, absl::Time time) {
  if (total > absl::ZeroDuration()) totals_.emplace_back(time, total);
}

absl::Duration WallSaving::total() const {
  return totals_.empty() ? absl::ZeroDuration() : totals_.back().second;
}

absl::Duration WallSaving::Add(absl::Duration saved, absl::Time start, absl::Time now) {
  constexpr size_t kMaxTotals = 64;
  const auto time_of = [](const auto& each) { return each.first; };
  const auto later = std::ranges::upper_bound(totals_, start, {}, time_of);
  if (later != totals_.begin()) saved += std::prev(later)->second;
  const absl::Duration gain = std::min(saved, kMaxDuration) - total();
  if (gain <= absl::ZeroDuration()) return absl::ZeroDuration();
  if (!totals_.empty()) now = std::max(now, totals_.back().first);
  totals_.emplace_back(now, total() + gain);
  // Only a process that began long ago needs the old totals, and without one it counts for less.
  if (totals_.size() > kMaxTotals) totals_.erase(totals_.begin() + 1);
  return gain;
}

}  // namespace kerncache::cache
