#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_MISS_HISTORY_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_MISS_HISTORY_H_

#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/cache/activity/records.pb.h"
#include "server/store/store.h"

namespace kerncache::cache {

// The recent misses and removals, from which misses are explained. Bounded in size. Thread-safe.
class MissHistory {
 public:
  struct Removal {
    store::Removal why;
    absl::Time time;
  };

  void AddRemoval(const v1::Key& key, Removal removal);

  // Fills in a miss's removal, if one of its keys had had an entry.
  void FindRemoval(Miss& miss) const;

  void AddMiss(const std::string& user, Miss miss);

  // The oldest comes first. Adding them to an empty history gives the same history.
  std::vector<Miss> MissesOf(const std::string& user) const;

  // The users who have had a miss since the last call.
  std::set<std::string> TakeChanged();

 private:
  using Removals = absl::flat_hash_map<size_t, Removal>;  // By a hash of the key.

  // What is kept of a run's misses once newer ones have pushed them out.
  struct Sample {
    std::vector<Miss> misses;
    size_t bytes = 0;
  };

  struct User {
    std::deque<Sample> samples;
    std::deque<Miss> recent;
    size_t recent_bytes = 0;
  };

  static void KeepSample(Miss miss, std::deque<Sample>& samples);

  mutable absl::Mutex mu_;
  std::map<std::string, User> users_ ABSL_GUARDED_BY(mu_);
  std::set<std::string> changed_ ABSL_GUARDED_BY(mu_);
  // When the newer one is full, it replaces the older.
  Removals newer_removals_ ABSL_GUARDED_BY(mu_);
  Removals older_removals_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_MISS_HISTORY_H_
