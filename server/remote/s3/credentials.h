#ifndef KERNCACHE_SERVER_REMOTE_S3_CREDENTIALS_H_
#define KERNCACHE_SERVER_REMOTE_S3_CREDENTIALS_H_

#include <atomic>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/remote/options.h"

namespace kerncache::remote {

// A bucket's current credentials: fixed ones, or those that a command prints in the JSON of AWS's
// `credential_process`. It runs the command in the background, again well before they expire, and
// keeps the old ones while it fails. Thread-safe.
class CredentialSource {
 public:
  explicit CredentialSource(const Options& options);
  ~CredentialSource();

  // Takes over the options' credentials or command.
  void Configure(const Options& options);

  // Waits only for the command's first answer. UNAVAILABLE if there are no credentials.
  absl::StatusOr<Credentials> Get(absl::Duration timeout) const;

  // Has the command run again soon, since the store has refused what it gave.
  void NoteRefusal();

 private:
  void RenewUntilClosed();

  mutable absl::Mutex mu_;
  absl::CondVar changed_;
  std::string command_ ABSL_GUARDED_BY(mu_);
  absl::StatusOr<Credentials> current_ ABSL_GUARDED_BY(mu_);  // UNKNOWN before the first answer.
  // Both by the steady clock.
  absl::Time last_run_ ABSL_GUARDED_BY(mu_) = absl::InfinitePast();
  absl::Time next_run_ ABSL_GUARDED_BY(mu_);
  std::atomic<bool> closing_ = false;
  std::jthread renewer_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_S3_CREDENTIALS_H_
