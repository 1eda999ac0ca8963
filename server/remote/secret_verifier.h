// Whether this node has the same secret as the others that use the store. One that has not must
// write nothing there: it would replace good objects with ones that every other node refuses.

#ifndef KERNCACHE_SERVER_REMOTE_SECRET_VERIFIER_H_
#define KERNCACHE_SERVER_REMOTE_SECRET_VERIFIER_H_

#include <optional>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/remote/object_store.h"
#include "server/store/record.pb.h"

namespace kerncache::remote {

// Reads only the start of an entry's object. A bad signature is DATA_LOSS.
absl::StatusOr<std::optional<v1::Entry>> DescribeObject(ObjectStore& objects,
                                                        const std::string& name);

// Finds out in the background, and checks again now and then. Thread-safe.
class SecretVerifier {
 public:
  // The store must outlive this.
  explicit SecretVerifier(ObjectStore* objects);
  ~SecretVerifier();

  // Waits for `timeout` only while that is not known. Anything but OK is UNAVAILABLE.
  absl::Status Check(absl::Duration timeout) const;

  bool has_wrong_secret() const;

 private:
  void Watch();
  absl::StatusOr<bool> Verify();
  absl::StatusOr<bool> MatchesStoredEntries();

  ObjectStore& objects_;
  mutable absl::Mutex mu_;
  std::optional<bool> is_secret_right_ ABSL_GUARDED_BY(mu_);
  absl::Notification closing_;
  std::jthread watcher_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_SECRET_VERIFIER_H_
