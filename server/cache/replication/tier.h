#ifndef KERNCACHE_SERVER_CACHE_REPLICATION_TIER_H_
#define KERNCACHE_SERVER_CACHE_REPLICATION_TIER_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/store/record.pb.h"

namespace kerncache::cache {

// Slower storage behind the local store, shared with other nodes. It is passive: it knows neither
// the cache nor the store nor any user, and each call ends with its work. Thread-safe.
//
// UNAVAILABLE means that the tier is out of use, and DATA_LOSS that what it holds is not to be
// trusted.
class Tier {
 public:
  struct Traits {
    std::string name;
    absl::Duration timeout;     // The longest wait for any response.
    absl::Duration lease_time;  // After which a claim that was not renewed is stale.
    // Whether it is for the daemon's one user, and is to have all that they use, in any namespace.
    bool is_personal = false;
  };

  // A lease in the tier: it says that a node is making the value.
  struct Claim {
    std::string text;
    std::string version;
    absl::Duration age;  // By the tier's own clock.
  };

  struct Health {
    absl::Status failure;      // Why it cannot be written, or OK.
    bool needs_admin = false;  // Whether that lasts until a setting is changed.
    std::vector<std::string> warnings;
  };

  // The most that Write keeps of a value.
  static constexpr uint64_t kMaxBuffered = 16 << 20;

  virtual ~Tier() = default;

  virtual const Traits& traits() const = 0;
  virtual Health health() const = 0;

  // Shows `wanted` the entry's record, and if that returns true, passes on the checked bytes of its
  // pieces. Returns whether it has passed on a whole value.
  virtual absl::StatusOr<bool> Read(
      const v1::Key& key, absl::FunctionRef<absl::StatusOr<bool>(const store::Record&)> wanted,
      absl::FunctionRef<absl::Status(std::string_view)> on_piece) = 0;

  // Stores an entry, whole or not at all. `chunk_of` returns a chunk as it is encoded on disk.
  // OUT_OF_RANGE if the entry can never fit.
  virtual absl::Status Write(
      const store::Record& record,
      absl::FunctionRef<absl::StatusOr<std::string>(const store::Piece&)> chunk_of) = 0;

  virtual absl::StatusOr<bool> Has(const v1::Key& key) = 0;
  virtual absl::Status Delete(const v1::Key& key) = 0;

  // Visits the entries of one namespace, without their files and fields, until `visit` fails. Their
  // use_time is when they were written to the tier.
  virtual absl::Status List(
      const std::string& space, const std::optional<std::string>& config_hash,
      absl::FunctionRef<absl::Status(const absl::StatusOr<v1::Entry>&)> visit) = 0;

  // This and WriteClaim fail if the tier cannot keep claims.
  virtual absl::StatusOr<std::optional<Claim>> ReadClaim(const v1::Key& key) = 0;

  // Replaces the claim with this version, or makes one if that is empty. Returns the new version,
  // or nothing if another was there. ABORTED if other writers got in the way, and it cannot tell.
  virtual absl::StatusOr<std::optional<std::string>> WriteClaim(const v1::Key& key,
                                                                const std::string& text,
                                                                const std::string& version) = 0;
  virtual absl::Status EraseClaim(const v1::Key& key, const std::string& version) = 0;

  // Waits up to `timeout` for the tier to become writable, and returns health().failure.
  virtual absl::Status AwaitWritable(absl::Duration timeout) = 0;

  // Makes every call end soon, now and from now on.
  virtual void Cancel() = 0;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPLICATION_TIER_H_
