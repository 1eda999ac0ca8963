// Saves counters, runs and misses across restarts, in small files beside the database.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_ACTIVITY_FILES_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_ACTIVITY_FILES_H_

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/cache/activity/counter_history.h"
#include "server/cache/activity/counters.h"
#include "server/cache/activity/miss_history.h"
#include "server/cache/activity/runs.h"

namespace kerncache::cache {

// Not thread-safe. Its three sources must outlive it.
class ActivityFiles {
 public:
  // Fills the sources from `directory`. A file that is damaged costs only what it held.
  ActivityFiles(std::filesystem::path directory, absl::Time now, Counters* counters, Runs* runs,
                MissHistory* history);

  // When the counters started from zero, and their hours. Both are thread-safe.
  absl::Time count_start() const { return count_start_; }
  const CounterHistory& counter_history() const { return *counter_history_; }

  // Writes what has changed. What fails is tried again at the next call.
  absl::Status Save(absl::Time now);

  // Like Save, but skips calls after large writes, to limit the rate of writing.
  absl::Status SaveIfDue(absl::Time now);

 private:
  absl::Status SaveCounters();
  absl::Status SaveUser(const std::string& user);
  absl::Status Write(const std::string& name, const std::string& bytes);

  const std::filesystem::path directory_;
  Counters& counters_;
  Runs& runs_;
  MissHistory& history_;
  absl::Time count_start_;
  std::optional<CounterHistory> counter_history_;
  std::vector<Counters::Reading> saved_counters_;
  bool has_unsaved_hours_ = true;
  std::set<std::string> unsaved_users_;
  int calls_to_skip_ = 0;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_ACTIVITY_FILES_H_
