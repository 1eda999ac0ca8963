// Replicates the shared namespaces to a remote tier: reads through, writes behind, and extends
// leases to other nodes. All the threads and queues are here, so that the tier needs none.

#ifndef KERNCACHE_SERVER_CACHE_REPLICATION_REPLICATOR_H_
#define KERNCACHE_SERVER_CACHE_REPLICATION_REPLICATOR_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/cache/activity/counters.h"
#include "server/cache/replication/keyed_worker_pool.h"
#include "server/cache/replication/remote_leases.h"
#include "server/cache/replication/tier.h"
#include "server/store/store.h"

namespace kerncache::cache {

class Cache;

// Thread-safe. Keys are valid, complete and in a namespace that it covers.
class Replicator {
 public:
  struct Health {
    bool down = false;
    size_t queued = 0;                  // Pushed, and not there yet.
    std::vector<std::string> warnings;  // For people.
    std::vector<std::string> errors;    // Those of them that need an admin.
  };

  // The cache must outlive the replicator.
  Replicator(Cache* cache, std::unique_ptr<Tier> tier);
  ~Replicator();

  // Takes up the uploads that the last process left.
  absl::Status Resume();

  bool Covers(const std::string& space) const;
  std::vector<std::string> namespaces() const;

  // Copies an entry into the local store if the tier has it, and then fulfils its lease. Returns
  // false if that is still under way after `timeout`; it goes on regardless.
  bool Fetch(const v1::Key& key, absl::Duration timeout);

  // Fetches in parallel, and says which of the keys are done. Stops
  // waiting once none has finished for fetch_timeout(), or when `keep_waiting` returns false, which
  // it is asked at least once a second.
  std::vector<bool> FetchAll(std::span<const v1::Key> keys, absl::FunctionRef<bool()> keep_waiting);

  // How long a get may wait for a fetch.
  absl::Duration fetch_timeout() const { return 2 * tier_->traits().timeout; }

  // Each queues an upload or a deletion, and returns at once. If a pushed value expires before it
  // is sent, the tier's older version is deleted. If it is only evicted or damaged here, that
  // version stays.
  void Push(const v1::Key& key, absl::Time expiry = absl::InfiniteFuture());
  void PushDeletion(const v1::Key& key);
  bool IsPushing(const v1::Key& key) const;

  // As in RemoteLeases. A claim is released only after the value that was pushed under it has been
  // uploaded.
  void Acquire(const v1::Key& key, bool resumes, RemoteLeases::Report report);
  void Release(const v1::Key& key);

  // Returns whether there was such an entry.
  absl::StatusOr<bool> Delete(const v1::Key& key);

  // Visits the entries of one namespace until `visit` fails. Their use_time is when they were
  // written to the tier.
  absl::Status List(const std::string& space, const std::optional<std::string>& config_hash,
                    absl::FunctionRef<absl::Status(const v1::Entry&)> visit);

  const std::string& name() const { return tier_->traits().name; }
  Health health() const;

 private:
  struct Pending {
    absl::Time gone_at;  // From when on the key is meant to have no value.
    uint64_t serial;     // Of the latest push.
    int failures = 0;
  };

  void Enqueue(const v1::Key& key, store::Unsent what, absl::Time gone_at);
  KeyedWorkerPool::Next FetchStep(const std::string& id);
  KeyedWorkerPool::Next UploadStep(const std::string& id);
  // Returns false if the tier has nothing for this key that is newer than `local`.
  absl::StatusOr<bool> CopyFromTier(const v1::Key& key, const std::optional<store::Reader>& local);
  absl::Status CopyToTier(const v1::Key& key, absl::Time gone_at);
  void Reject(const v1::Key& key, const absl::Status& why);
  void Count(const v1::Key& key, Counter counter);

  Cache& cache_;
  const std::unique_ptr<Tier> tier_;
  std::atomic<bool> closing_ = false;
  absl::Mutex pending_mu_;
  absl::flat_hash_map<size_t, Pending> pending_ ABSL_GUARDED_BY(pending_mu_);  // By the key's hash.
  uint64_t pushes_ ABSL_GUARDED_BY(pending_mu_) = 0;
  std::optional<KeyedWorkerPool> uploads_;
  std::optional<KeyedWorkerPool> fetches_;
  std::optional<RemoteLeases> remote_leases_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPLICATION_REPLICATOR_H_
