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

#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/access.h"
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
  // A personal tier covers any name, so for that these are the caller's own and this node's.
  std::vector<std::string> namespaces(const Caller& caller) const;

  // Copies an entry into the local store if the tier has it, and then fulfils its lease. Returns
  // false if that is still under way after `timeout`; it goes on regardless.
  bool Fetch(const v1::Key& key, absl::Duration timeout);

  // Queues a fetch behind those that callers wait for. Returns false if the queue has no room.
  bool FetchLater(const v1::Key& key);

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

  // Call for a local hit. A personal tier gets the entry if it lacks it, as it does one that was
  // made before the tier was in use, and otherwise keeps it for longer.
  void NoteUse(const v1::Key& key);

  // Waits until all that was pushed has been sent, and its claims are gone. Stops waiting when the
  // tier is out of use, only refused uploads are left, or `keep_waiting` returns false.
  v1::FlushResponse Flush(absl::FunctionRef<bool()> keep_waiting);

  // As in RemoteLeases. A claim is released only after the value that was pushed under it has been
  // uploaded, or has failed to be.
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
    absl::Time gone_at;      // From when on the key is meant to have no value.
    uint64_t serial;         // Of the latest push.
    bool if_absent = false;  // Whether a version that the tier has is to stay.
    int failures = 0;
  };

  void Enqueue(const v1::Key& key, store::Unsent what, absl::Time gone_at);
  // Whether the key's upload is queued or under way, and neither it nor the tier has failed.
  bool IsAboutToArrive(const v1::Key& key);
  // Returns false if the key has been seen in the tier, or sent there, lately.
  bool MarkAsSeen(const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(pending_mu_);
  KeyedWorkerPool::Next FetchStep(const std::string& id);
  KeyedWorkerPool::Next UploadStep(const std::string& id);
  // Returns false if the tier has nothing for this key that is newer than `local`.
  absl::StatusOr<bool> CopyFromTier(const v1::Key& key, const std::optional<store::Reader>& local);
  absl::Status CopyToTier(const v1::Key& key, const Pending& pending);
  void Reject(const v1::Key& key, const absl::Status& why);
  void Count(const v1::Key& key, Counter counter);

  Cache& cache_;
  const std::unique_ptr<Tier> tier_;
  std::atomic<bool> closing_ = false;
  mutable absl::Mutex pending_mu_;
  absl::flat_hash_map<size_t, Pending> pending_ ABSL_GUARDED_BY(pending_mu_);  // By the key's hash.
  uint64_t pushes_ ABSL_GUARDED_BY(pending_mu_) = 0;
  absl::Status last_refusal_ ABSL_GUARDED_BY(pending_mu_);
  absl::flat_hash_set<size_t> seen_ ABSL_GUARDED_BY(pending_mu_);  // Hashes of keys.
  absl::Time seen_since_ ABSL_GUARDED_BY(pending_mu_);             // By the steady clock.
  std::optional<KeyedWorkerPool> uploads_;
  std::optional<KeyedWorkerPool> fetches_;
  std::optional<RemoteLeases> remote_leases_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPLICATION_REPLICATOR_H_
