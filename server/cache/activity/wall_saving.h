#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_WALL_SAVING_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_WALL_SAVING_H_

#include <utility>
#include <vector>

#include "absl/time/time.h"

namespace kerncache::cache {

// The wall time that a job's hits have saved it. Of processes that run side by side, only the one
// that saved the most counts, while those that follow one another add up. Not thread-safe.
class WallSaving {
 public:
  // Begins with what had been saved by that time.
  WallSaving(absl::Duration total, absl::Time time);

  absl::Duration total() const;

  // A process that began at `start` has saved this much in all. Returns how much the total grew.
  absl::Duration Add(absl::Duration saved, absl::Time start, absl::Time now);

 private:
  // Each total, with the time at which it was reached. Both only grow.
  std::vector<std::pair<absl::Time, absl::Duration>> totals_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_WALL_SAVING_H_
