// What the tier needs of the storage beneath it: a bucket, or a directory.

#ifndef KERNCACHE_SERVER_REMOTE_OBJECT_STORE_H_
#define KERNCACHE_SERVER_REMOTE_OBJECT_STORE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/cache/replication/tier.h"

namespace kerncache::remote {

// Named bytes, which it neither parses nor trusts. Names are those of object.h. Thread-safe.
//
// No call waits for longer than the timeout without progress. UNAVAILABLE means that the whole
// store is out of use, and FAILED_PRECONDITION that it refuses this one request.
class ObjectStore {
 public:
  struct Listed {
    std::string object;
    absl::Time written;
  };

  // A small object that several nodes may write at once.
  using Versioned = cache::Tier::Claim;

  // Takes an object's next bytes, and returns whether it wants more.
  using Sink = absl::FunctionRef<absl::StatusOr<bool>(std::string_view bytes)>;
  // Appends an object's next bytes, and returns whether there are more.
  using Source = absl::FunctionRef<absl::StatusOr<bool>(std::string& bytes)>;
  using Visitor = absl::FunctionRef<absl::Status(const std::vector<Listed>& page)>;

  virtual ~ObjectStore() = default;

  // A URL that ends with '/'.
  virtual std::string name() const = 0;

  // The secret with which its entries are signed.
  virtual absl::StatusOr<std::string> Secret() = 0;

  // Returns whether the object exists.
  virtual absl::StatusOr<bool> Download(const std::string& object, Sink take) = 0;

  // Writes an object of about `size` bytes, whole or not at all. OUT_OF_RANGE if it can never fit.
  virtual absl::Status Put(const std::string& object, uint64_t size, Source next) = 0;

  // An absent object is no error.
  virtual absl::Status Delete(const std::string& object) = 0;

  // `prefix` ends with '/'.
  virtual absl::Status List(const std::string& prefix, Visitor visit) = 0;

  // As the methods for claims in cache::Tier.
  virtual absl::StatusOr<std::optional<Versioned>> ReadVersioned(const std::string& object) = 0;
  virtual absl::StatusOr<std::optional<std::string>> WriteVersioned(const std::string& object,
                                                                    const std::string& text,
                                                                    const std::string& version) = 0;
  virtual absl::Status EraseVersioned(const std::string& object, const std::string& version) = 0;

  // An error if WriteVersioned would overwrite any version.
  virtual absl::Status CheckConditionalWrites() const { return absl::OkStatus(); }

  // Why it cannot be written, or OK.
  virtual absl::Status failure() const = 0;

  // Returns whether a test of the store has succeeded, and nothing has failed since.
  virtual bool AwaitHealthy(absl::Duration timeout) = 0;

  // What it lacks, short of failing.
  virtual std::vector<std::string> warnings() const { return {}; }

  // Makes every call end soon, now and from now on.
  virtual void Cancel() = 0;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_OBJECT_STORE_H_
