#ifndef KERNCACHE_SERVER_CACHE_HISTORY_H_
#define KERNCACHE_SERVER_CACHE_HISTORY_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/store/store.h"

namespace kerncache::cache {

// A bounded memory of recent misses and removals, from which misses are explained. Thread-safe.
class History {
 public:
  struct Removal {
    store::Removal why;
    absl::Time time;
  };

  struct Miss {
    std::vector<v1::Key> tried;  // Never empty.
    v1::GetRequest request;
    absl::Time time;
    std::optional<Removal> removal;
    // Set if the caller reported this miss, with a rejection or a bypass of the one key tried.
    std::optional<v1::ReportRequest::Outcome> report;
  };

  void AddRemoval(const v1::Key& key, Removal removal);

  // Fills in the miss's removal.
  void AddMiss(const std::string& user, Miss miss);

  // Newest first.
  std::vector<Miss> MissesOf(const std::string& user, size_t limit) const;

 private:
  using Removals = absl::flat_hash_map<size_t, Removal>;  // By a hash of the key.

  mutable absl::Mutex mu_;
  std::map<std::string, std::deque<Miss>> misses_ ABSL_GUARDED_BY(mu_);
  // When the newer one is full, it replaces the older.
  Removals newer_removals_ ABSL_GUARDED_BY(mu_);
  Removals older_removals_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_HISTORY_H_
