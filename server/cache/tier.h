#ifndef KERNCACHE_SERVER_CACHE_TIER_H_
#define KERNCACHE_SERVER_CACHE_TIER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache::cache {

// Slower storage behind the local store, shared with other nodes. It knows nothing of users. Keys
// are valid, complete and in a namespace that it covers. Thread-safe.
class Tier {
 public:
  struct Claim {
    bool granted;        // Also when the tier cannot be reached.
    std::string holder;  // Otherwise, the node to wait for. Another report will follow.
  };

  struct Health {
    bool down = false;
    size_t queued = 0;                  // Pushed, and not there yet.
    std::vector<std::string> warnings;  // For people.
  };

  virtual ~Tier() = default;

  virtual bool Covers(const std::string& space) const = 0;

  // Copies an entry into the local store if the tier has it, and then fulfils its lease. Returns
  // false if that is still under way at the deadline; it goes on regardless.
  virtual bool Fetch(const v1::Key& key, absl::Time deadline) = 0;

  // How long a get may wait for fetches.
  virtual absl::Duration patience() const = 0;

  // Has the tier catch up with the local entry, or with its absence. Does not wait for that.
  virtual void Push(const v1::Key& key) = 0;

  // Asks for the right to make a value, among all nodes, until Release. Neither call waits, and
  // `report` is called from another thread. A right that was granted ends only once whatever was
  // pushed under it has arrived.
  virtual void Acquire(const v1::Key& key, std::function<void(const Claim&)> report) = 0;
  virtual void Release(const v1::Key& key) = 0;

  // Returns whether there was such an entry.
  virtual absl::StatusOr<bool> Delete(const v1::Key& key) = 0;

  // Visits the entries of one namespace until `visit` fails. Their use_time
  // is when they were written to the tier.
  virtual absl::Status List(const std::string& space, const std::optional<std::string>& config_hash,
                            absl::FunctionRef<absl::Status(const v1::Entry&)> visit) = 0;

  virtual std::string name() const = 0;
  virtual std::vector<std::string> namespaces() const = 0;

  virtual Health health() const = 0;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_TIER_H_
