// Carries counters, runs and misses over a restart, in small files beside the database.

#ifndef KERNCACHE_SERVER_CACHE_JOURNAL_H_
#define KERNCACHE_SERVER_CACHE_JOURNAL_H_

#include <filesystem>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "server/cache/counters.h"
#include "server/cache/history.h"
#include "server/cache/runs.h"

namespace kerncache::cache {

// Not thread-safe. Its three sources must outlive it.
class Journal {
 public:
  // Fills the sources from `directory`. A file that is damaged costs only what it held.
  Journal(std::filesystem::path directory, absl::Time now, Counters* counters, Runs* runs,
          History* history);

  // When the counters started from zero. Thread-safe.
  absl::Time count_start() const { return count_start_; }

  // Writes what has changed. What fails is tried again at the next call.
  absl::Status Save();

  // Does that unless the last files were so large that it is too soon.
  absl::Status SaveIfDue();

 private:
  absl::Status SaveCounters();
  absl::Status SaveUser(const std::string& user);
  absl::Status Write(const std::string& name, const std::string& bytes);

  const std::filesystem::path directory_;
  Counters& counters_;
  Runs& runs_;
  History& history_;
  absl::Time count_start_;
  std::vector<Counters::Reading> saved_counters_;
  std::set<std::string> unsaved_users_;
  int calls_to_skip_ = 0;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_JOURNAL_H_
