// An S3 bucket, with retries and a breaker.

#ifndef KERNCACHE_SERVER_REMOTE_BUCKET_H_
#define KERNCACHE_SERVER_REMOTE_BUCKET_H_

#include <atomic>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/remote/http.h"

namespace kerncache::remote {

inline constexpr char kNoConditionalWrites[] =
    "the store lacks conditional writes, so leases reach only as far as this node";

// Returns between half and one and a half of `duration`, so that nodes fall out of step.
absl::Duration Jitter(absl::Duration duration);

// Thread-safe. A store that stalls or cannot be reached trips the breaker: from then on every call
// is UNAVAILABLE at once, until a probe in the background succeeds. One that answers with an error
// may only dislike that request, so that is FAILED_PRECONDITION, and a probe decides the rest.
class Bucket {
 public:
  // `probe_object` is an object that may be overwritten at will.
  Bucket(Options options, std::string probe_object);
  ~Bucket();

  // Answers about an object, such as 404 and 412, are responses and not errors.
  absl::StatusOr<Response> Send(const Request& request);

  // Writes an object, whole or not at all. `next` appends its next bytes, and returns whether there
  // are more. Large ones go in parts, so that memory stays bounded.
  absl::Status Put(const std::string& object,
                   absl::FunctionRef<absl::StatusOr<bool>(std::string& bytes)> next);

  using Visitor = absl::FunctionRef<absl::Status(const std::string& object, absl::Time written)>;
  absl::Status List(const std::string& prefix, Visitor visit);

  // Why the breaker is open, or OK.
  absl::Status failure() const;
  void AwaitRecovery(absl::Duration patience) const;

  // Whether the store has been seen to ignore If-None-Match or If-Match.
  bool ignores_conditions() const { return ignores_conditions_; }

  // Makes every transfer end soon, now and from now on.
  void Cancel() { cancelled_ = true; }

  const Options& options() const { return options_; }

 private:
  absl::StatusOr<Response> SendWithRetries(const Request& request);
  absl::StatusOr<Response> SendExpectingSuccess(const Request& request);
  absl::Status PutInParts(const std::string& object, const std::string& upload_id,
                          absl::FunctionRef<absl::StatusOr<bool>()> fill, std::string& part);
  absl::Status Probe();
  void ProbeWhenInDoubt();
  void SetFailure(absl::Status failure);

  const Options options_;
  const std::string probe_object_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> needs_probe_ = true;
  std::atomic<bool> ignores_conditions_ = false;

  mutable absl::Mutex mu_;
  absl::Status failure_ ABSL_GUARDED_BY(mu_);
  absl::Notification closing_;
  std::jthread prober_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_BUCKET_H_
