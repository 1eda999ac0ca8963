#include "server/cache/counters.h"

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

}  // namespace kerncache::cache
