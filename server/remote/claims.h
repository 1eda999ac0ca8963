// Leases between nodes. A lease is an object that holds its node's name. It is created only if
// absent, rewritten to renew it, and taken over once the store's clock says that it has gone stale.
// Losing one costs a second compile and nothing else, so whenever in doubt, the claim is granted.

#ifndef KERNCACHE_SERVER_REMOTE_CLAIMS_H_
#define KERNCACHE_SERVER_REMOTE_CLAIMS_H_

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/cache/tier.h"
#include "server/remote/bucket.h"
#include "server/remote/workers.h"

namespace kerncache::remote {

// Thread-safe. Destroying it gives up the leases that this node holds.
class Claims {
 public:
  using Report = std::function<void(const cache::Tier::Claim&)>;

  struct Hooks {
    // Looks for the value in the bucket. Returns false if that is still under way.
    std::function<bool(const v1::Key&)> fetch;
    std::function<bool(const v1::Key&)> is_uploading;
  };

  // The bucket must outlive the claims.
  Claims(Bucket* bucket, Hooks hooks);
  ~Claims();

  // As in cache::Tier.
  void Acquire(const v1::Key& key, Report report);
  void Release(const v1::Key& key);

 private:
  struct State {
    Report report;  // Null once released.
    bool granted = false;
    int polls = 0;
    std::string etag;  // Of the lease object, while that is ours.
    absl::Time renewed;
  };

  Workers::Next Step(const std::string& id);
  Workers::Next Pursue(const v1::Key& key, State& state);
  Workers::Next Keep(const v1::Key& key, State& state);

  // Returns the name of the node that holds the lease, or nothing if it is ours now.
  absl::StatusOr<std::optional<std::string>> TryToTake(const v1::Key& key, State& state);
  absl::StatusOr<bool> Write(const v1::Key& key, const std::string& condition, State& state);
  void Erase(const v1::Key& key, State& state);
  std::string ObjectOf(const v1::Key& key) const;

  Bucket& bucket_;
  const Hooks hooks_;
  const std::string node_;

  // Acquire and Release change the wishes. The rest of a state belongs to its key's step.
  absl::Mutex mu_;
  std::map<std::string, Report> wishes_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, State> states_ ABSL_GUARDED_BY(mu_);
  std::optional<Workers> workers_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_CLAIMS_H_
