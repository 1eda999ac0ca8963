// Leases between nodes. Each is a claim: an object in the remote tier that holds its node's name. A
// claim is created only if absent, rewritten to renew it, and taken over once it is stale by the
// tier's clock. A claim that is wrongly granted costs only a duplicate compile, so after any error
// it is granted.

#ifndef KERNCACHE_SERVER_CACHE_REPLICATION_REMOTE_LEASES_H_
#define KERNCACHE_SERVER_CACHE_REPLICATION_REMOTE_LEASES_H_

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/cache/replication/keyed_worker_pool.h"
#include "server/cache/replication/tier.h"

namespace kerncache::cache {

// How long the holder of a lease has to come back after a restart of the daemon.
inline constexpr absl::Duration kResumeTime = absl::Seconds(10);

// Thread-safe. A claim that was not released outlives this object, for the next process to resume.
class RemoteLeases {
 public:
  struct Decision {
    bool granted;  // Also when the tier cannot be reached.
    // Otherwise the node to wait for, or empty while the value is being looked for in the tier.
    // Another decision will follow.
    std::string holder;
  };

  using Report = std::function<void(const Decision&)>;

  struct Hooks {
    // Looks for the value in the tier. Returns false if that is still under way.
    std::function<bool(const v1::Key&)> fetch;
    std::function<bool(const v1::Key&)> is_uploading;
  };

  // The tier must outlive the claims. The directory tells apart the daemons of one host.
  RemoteLeases(Tier* tier, const std::string& data_directory, Hooks hooks);
  ~RemoteLeases();

  // Asks for the right to make a value, among all nodes, until Release. Neither call waits, and
  // `report` is called from another thread. With `resumes`, an earlier process had that right.
  void Acquire(const v1::Key& key, bool resumes, Report report);
  void Release(const v1::Key& key);

  // Whether any claim has been released, and has yet to be erased.
  bool IsReleasing() const;

 private:
  struct Request {
    Report report;  // Null once released.
    bool resumes = false;
  };

  struct State {
    Request request;
    bool granted = false;
    int polls = 0;
    bool has_waited = false;  // For another node.
    int collisions = 0;
    std::string version;  // Of the claim, while that is ours.
    absl::Time renewed;   // By the steady clock.
  };

  KeyedWorkerPool::Next Step(const std::string& id);
  KeyedWorkerPool::Next TryAcquire(const v1::Key& key, State& state);
  KeyedWorkerPool::Next RenewOrRelease(const v1::Key& key, State& state);

  // Returns Decision::holder, or nothing if the lease is ours now.
  absl::StatusOr<std::optional<std::string>> TryToTake(const v1::Key& key, State& state);
  absl::StatusOr<bool> Write(const v1::Key& key, const std::string& version, State& state);
  // Leaves the version set if it is worth trying again.
  void Erase(const v1::Key& key, State& state);

  Tier& tier_;
  const Hooks hooks_;
  const std::string node_;
  const std::string signature_;  // How this daemon's claims begin, in any of its processes.
  const absl::Time start_;

  // Acquire and Release write only `requests_`. A State is used only by its key's Step, which
  // changes its request under the lock.
  mutable absl::Mutex mu_;
  std::map<std::string, Request> requests_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, State> states_ ABSL_GUARDED_BY(mu_);
  std::optional<KeyedWorkerPool> workers_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPLICATION_REMOTE_LEASES_H_
