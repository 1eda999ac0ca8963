#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_COUNTER_HISTORY_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_COUNTER_HISTORY_H_

#include <deque>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/activity/counters.h"
#include "server/cache/activity/records.pb.h"

namespace kerncache::cache {

// What was counted in each hour of the last 90 days, or in fewer on a very busy node. Thread-safe.
class CounterHistory {
 public:
  struct Hour {
    absl::Time start;
    std::vector<Counters::Reading> added;
  };

  // Begins now, with the counters as they stand. They must outlive it.
  CounterHistory(const Counters* counters, absl::Time now);

  // Goes on from what an earlier process has saved instead.
  void Restore(const CounterHours& saved);
  CounterHours ToSaved() const;

  // Ends the current hour if it is over, and returns whether it was.
  bool Advance(absl::Time now);

  // The hours that end after `time`, the oldest first. The last is the current one.
  std::vector<Hour> Since(absl::Time time) const;

  // When the counts that Since gives for that time began.
  absl::Time StartFor(absl::Time time) const;

 private:
  const Counters& counters_;
  mutable absl::Mutex mu_;
  std::deque<Hour> ended_ ABSL_GUARDED_BY(mu_);
  absl::Time start_ ABSL_GUARDED_BY(mu_);
  // The current hour's start, and the counters as they stood then.
  absl::Time current_start_ ABSL_GUARDED_BY(mu_);
  std::vector<Counters::Reading> base_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_COUNTER_HISTORY_H_
