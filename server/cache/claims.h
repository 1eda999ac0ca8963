// Leases between nodes. A claim in the tier holds its node's name. It is created only if absent,
// rewritten to renew it, and taken over once the tier's clock says that it has gone stale.
// Losing one costs a second compile and nothing else, so whenever in doubt, the claim is granted.

#ifndef KERNCACHE_SERVER_CACHE_CLAIMS_H_
#define KERNCACHE_SERVER_CACHE_CLAIMS_H_

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/cache/tier.h"
#include "server/cache/workers.h"

namespace kerncache::cache {

// How long the holder of a lease has to come back after a restart of the daemon.
inline constexpr absl::Duration kResumeTime = absl::Seconds(10);

// Thread-safe. A claim that was not released outlives this object, for the next process to resume.
class Claims {
 public:
  struct Verdict {
    bool granted;        // Also when the tier cannot be reached.
    std::string holder;  // Otherwise, the node to wait for. Another verdict will follow.
  };

  using Report = std::function<void(const Verdict&)>;

  struct Hooks {
    // Looks for the value in the bucket. Returns false if that is still under way.
    std::function<bool(const v1::Key&)> fetch;
    std::function<bool(const v1::Key&)> is_uploading;
  };

  // The tier must outlive the claims. The directory tells apart the daemons of one host.
  Claims(Tier* tier, const std::string& data_directory, Hooks hooks);
  ~Claims();

  // Asks for the right to make a value, among all nodes, until Release. Neither call waits, and
  // `report` is called from another thread. With `resumes`, an earlier process had that right.
  void Acquire(const v1::Key& key, bool resumes, Report report);
  void Release(const v1::Key& key);

 private:
  struct Wish {
    Report report;  // Null once released.
    bool resumes = false;
  };

  struct State {
    Wish wish;
    bool granted = false;
    int polls = 0;
    int collisions = 0;
    std::string version;  // Of the claim, while that is ours.
    absl::Time renewed;   // By the steady clock.
  };

  Workers::Next Step(const std::string& id);
  Workers::Next Pursue(const v1::Key& key, State& state);
  Workers::Next Keep(const v1::Key& key, State& state);

  // Returns the name of the node that holds the lease, or nothing if it is ours now.
  absl::StatusOr<std::optional<std::string>> TryToTake(const v1::Key& key, State& state);
  absl::StatusOr<bool> Write(const v1::Key& key, const std::string& version, State& state);
  void Erase(const v1::Key& key, State& state);

  Tier& tier_;
  const Hooks hooks_;
  const std::string node_;
  const std::string signature_;  // How this daemon's claims begin, in any of its processes.
  const absl::Time start_;

  // Acquire and Release change the wishes. The rest of a state belongs to its key's step.
  absl::Mutex mu_;
  std::map<std::string, Wish> wishes_ ABSL_GUARDED_BY(mu_);
  std::map<std::string, State> states_ ABSL_GUARDED_BY(mu_);
  std::optional<Workers> workers_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_CLAIMS_H_
