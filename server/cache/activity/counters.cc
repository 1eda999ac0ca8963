#include "server/cache/activity/counters.h"

#include <algorithm>

#include "common/time.h"

namespace kerncache::cache {

Counters::Row& Counters::For(const v1::Key& key) {
  const size_t kind = std::find(kKinds, std::end(kKinds) - 1, key.kind()) - kKinds;
  {
    const absl::ReaderMutexLock lock(&mu_);
    const auto found = rows_.find(key.namespace_());
    if (found != rows_.end()) return found->second[kind];
  }
  const absl::MutexLock lock(&mu_);
  return rows_[key.namespace_()][kind];
}

std::vector<Counters::Reading> Counters::Read() const {
  const absl::ReaderMutexLock lock(&mu_);
  std::vector<Reading> readings;
  for (const auto& [space, rows] : rows_) {
    for (size_t kind = 0; kind < rows.size(); ++kind) {
      Reading reading{space, std::string(kKinds[kind])};
      std::ranges::copy(rows[kind].values_, reading.values.begin());
      if (std::ranges::max(reading.values) > 0) readings.push_back(std::move(reading));
    }
  }
  return readings;
}

void Counters::Add(const Reading& reading) {
  v1::Key key;
  key.set_namespace_(reading.space);
  key.set_kind(reading.kind);
  Row& row = For(key);
  for (size_t i = 0; i < kCount; ++i) row.Add(static_cast<Counter>(i), reading.values[i]);
}

void Counters::Restore(const v1::Stats::Activity& activity) {
  Reading reading{activity.namespace_(), activity.kind()};
  for (size_t i = 0; i < kCount; ++i) {
    const auto found = activity.counters().find(kCounterInfo[i].name);
    if (found != activity.counters().end()) reading.values[i] = found->second;
  }
  Add(reading);
}

v1::Stats ToStats(const std::vector<Counters::Reading>& readings, absl::Time count_start) {
  v1::Stats stats;
  *stats.mutable_count_start_time() = ToProto(count_start);
  for (const auto& [space, kind, values] : readings) {
    v1::Stats::Activity& activity = *stats.add_activity();
    activity.set_namespace_(space);
    activity.set_kind(kind);
    for (size_t i = 0; i < Counters::kCount; ++i) {
      if (values[i] > 0) (*activity.mutable_counters())[kCounterInfo[i].name] = values[i];
    }
  }
  return stats;
}

}  // namespace kerncache::cache
