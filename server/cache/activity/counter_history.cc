#include "server/cache/activity/counter_history.h"

#include <algorithm>
#include <map>

#include "common/time.h"

namespace kerncache::cache {
namespace {

using Readings = std::vector<Counters::Reading>;

constexpr absl::Duration kHour = absl::Hours(1);
constexpr absl::Duration kHistoryLength = absl::Hours(90 * 24);
constexpr size_t kMaxReadingsKept = 50'000;

absl::Time StartOfHour(absl::Time time) {
  return absl::UnixEpoch() + absl::Floor(time - absl::UnixEpoch(), kHour);
}

// A counter can be below its base if a crash has lost its latest counts.
Readings Growth(const Readings& base, Readings now) {
  std::map<std::pair<std::string_view, std::string_view>, const Counters::Reading*> earlier;
  for (const Counters::Reading& reading : base) earlier[{reading.space, reading.kind}] = &reading;
  for (Counters::Reading& reading : now) {
    const Counters::Reading* before = earlier[{reading.space, reading.kind}];
    for (size_t i = 0; before != nullptr && i < Counters::kCount; ++i) {
      reading.values[i] -= std::min(reading.values[i], before->values[i]);
    }
  }
  std::erase_if(now, [](const auto& reading) { return std::ranges::max(reading.values) == 0; });
  return now;
}

Readings ReadingsIn(const v1::Stats& stats) {
  Counters counters;
  for (const v1::Stats::Activity& activity : stats.activity()) counters.Restore(activity);
  return counters.Read();
}

}  // namespace

CounterHistory::CounterHistory(const Counters* counters, absl::Time now)
    : counters_(*counters),
      start_(now),
      current_start_(StartOfHour(now)),
      base_(counters->Read()) {}

void CounterHistory::Restore(const CounterHours& saved) {
  const absl::MutexLock lock(&mu_);
  for (const v1::Stats& hour : saved.hours()) {
    ended_.push_back({FromProto(hour.count_start_time()), ReadingsIn(hour)});
  }
  start_ = FromProto(saved.start_time());
  current_start_ = FromProto(saved.base().count_start_time());
  base_ = ReadingsIn(saved.base());
}

CounterHours CounterHistory::ToSaved() const {
  const absl::MutexLock lock(&mu_);
  CounterHours saved;
  for (const Hour& hour : ended_) *saved.add_hours() = ToStats(hour.added, hour.start);
  *saved.mutable_base() = ToStats(base_, current_start_);
  *saved.mutable_start_time() = ToProto(start_);
  return saved;
}

bool CounterHistory::Advance(absl::Time now) {
  const absl::MutexLock lock(&mu_);
  if (now < current_start_ + kHour) return false;
  Readings readings = counters_.Read();
  if (Readings added = Growth(base_, readings); !added.empty()) {
    ended_.push_back({current_start_, std::move(added)});
  }
  current_start_ = StartOfHour(now);
  base_ = std::move(readings);

  size_t kept = 0;
  for (const Hour& hour : ended_) kept += hour.added.size();
  while (!ended_.empty() &&
         (kept > kMaxReadingsKept || ended_.front().start < now - kHistoryLength)) {
    kept -= ended_.front().added.size();
    start_ = ended_.front().start + kHour;
    ended_.pop_front();
  }
  return true;
}

std::vector<CounterHistory::Hour> CounterHistory::Since(absl::Time time) const {
  const absl::MutexLock lock(&mu_);
  std::vector<Hour> hours(std::ranges::lower_bound(ended_, StartOfHour(time), {}, &Hour::start),
                          ended_.end());
  hours.push_back({current_start_, Growth(base_, counters_.Read())});
  return hours;
}

absl::Time CounterHistory::StartFor(absl::Time time) const {
  const absl::MutexLock lock(&mu_);
  return std::max(start_, StartOfHour(time));
}

}  // namespace kerncache::cache
