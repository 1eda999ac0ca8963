#include "server/cache/activity/counters.h"

#include <algorithm>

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

v1::Stats::Activity Counters::Reading::ToActivity() const {
  v1::Stats::Activity activity;
  activity.set_namespace_(space);
  activity.set_kind(kind);
  for (size_t i = 0; i < kCount; ++i) {
    if (values[i] > 0) (*activity.mutable_counters())[kCounterInfo[i].name] = values[i];
  }
  return activity;
}

void Counters::Restore(const v1::Stats::Activity& activity) {
  v1::Key key;
  key.set_namespace_(activity.namespace_());
  key.set_kind(activity.kind());
  Row& row = For(key);
  for (size_t i = 0; i < kCount; ++i) {
    const auto found = activity.counters().find(kCounterInfo[i].name);
    if (found != activity.counters().end()) row.Add(static_cast<Counter>(i), found->second);
  }
}

}  // namespace kerncache::cache
