// Fetches what a label's latest run used, on any node, as soon as its next run begins. Those
// fetches go side by side, while the job is still importing. Its own would go one after the other.
//
// The keys are in one more list of the label, which all nodes write under the same name. A run
// replaces that list only if it uses a key that is not on it, so a warm run writes nothing.

#ifndef KERNCACHE_SERVER_CACHE_REPLICATION_PREFETCHER_H_
#define KERNCACHE_SERVER_CACHE_REPLICATION_PREFETCHER_H_

#include <map>
#include <set>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/cache/activity/labels.h"
#include "server/cache/activity/run.h"
#include "server/cache/replication/keyed_worker_pool.h"
#include "server/cache/replication/replicator.h"

namespace kerncache::cache {

// Thread-safe. What it is given must outlive it.
class Prefetcher {
 public:
  Prefetcher(store::Store* store, Labels* labels, Replicator* replicator);

  // A run has called, and writes to `space`. `key` is one that it has made or used. Never blocks.
  void Note(const Run& run, const std::string& space, const v1::Key* key = nullptr);

  // Writes the lists that have changed.
  void Flush();

 private:
  struct Used {
    std::set<std::string> keys;  // Row keys.
    size_t bytes = 0;
    absl::Time last_call;  // By the steady clock.
    bool has_new_keys = false;
    // The run was forgotten during a long silence, so these are not all of its keys.
    bool is_resumed = false;
  };

  absl::Status WriteList(const v1::Key& list_key, Used used);
  KeyedWorkerPool::Next FetchListed(const std::string& list_id);

  store::Store& store_;
  Labels& labels_;
  Replicator& replicator_;
  absl::Mutex writing_mu_ ABSL_ACQUIRED_BEFORE(mu_);
  absl::Mutex mu_;
  // By the list's row key, and the run's id.
  std::map<std::pair<std::string, std::string>, Used> runs_ ABSL_GUARDED_BY(mu_);
  size_t bytes_ ABSL_GUARDED_BY(mu_) = 0;
  KeyedWorkerPool workers_;  // Last, since its threads use all of the above.
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPLICATION_PREFETCHER_H_
