// An S3 bucket, with retries and a circuit breaker.

#ifndef KERNCACHE_SERVER_REMOTE_BUCKET_H_
#define KERNCACHE_SERVER_REMOTE_BUCKET_H_

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "server/remote/http.h"

namespace kerncache::remote {

inline constexpr char kNoConditionalWrites[] =
    "the store lacks conditional writes, so leases reach only as far as this node";
inline constexpr char kNoListing[] =
    "the store answers 403 for a missing object, so the credentials lack the right to list the "
    "bucket (s3:ListBucket); prefetch and gc need that";

// Thread-safe. A store that stalls or cannot be reached trips the breaker: from then on every call
// is UNAVAILABLE at once, until a probe in the background succeeds. An error response may concern
// only that request, so it is FAILED_PRECONDITION, and triggers a probe that decides whether to
// trip the breaker.
class Bucket {
 public:
  // The probes make and delete objects of their own under `probe_prefix`.
  Bucket(Options options, const std::string& probe_prefix);
  ~Bucket();

  void SetCredentials(Credentials credentials);

  // Answers about an object, such as 404 and 412, are responses and not errors.
  absl::StatusOr<Response> Send(const Request& request);

  // Writes an object, whole or not at all. `next` appends its next bytes, and returns whether there
  // are more. Large ones go in parts, so that memory stays bounded.
  absl::Status Put(const std::string& object,
                   absl::FunctionRef<absl::StatusOr<bool>(std::string& bytes)> next);

  // Streams an object into `take`, until that fails or returns false. Returns whether it exists.
  absl::StatusOr<bool> Download(const std::string& object,
                                absl::FunctionRef<absl::StatusOr<bool>(std::string_view)> take);

  struct Listed {
    std::string object;
    absl::Time written;
  };

  // Visits a page at a time.
  using Visitor = absl::FunctionRef<absl::Status(const std::vector<Listed>&)>;
  absl::Status List(const std::string& prefix, Visitor visit);

  // Why the breaker is open, or OK.
  absl::Status failure() const;

  // Returns whether a probe has succeeded, and nothing has failed since.
  bool AwaitHealthy(absl::Duration timeout) const;

  // Whether the store has been seen to ignore If-None-Match or If-Match.
  bool ignores_conditions() const { return ignores_conditions_; }

  // Whether it has been seen to answer 403 for a missing object. Send turns that into 404.
  bool answers_403_for_missing() const { return answers_403_for_missing_; }

  // Returns the If-Match header, with or without quotes as this store requires.
  std::string IfMatch(const std::string& etag) const;

  // Makes every transfer end soon, now and from now on.
  void Cancel() { cancelled_ = true; }

  const Options& options() const { return options_; }

 private:
  absl::StatusOr<Response> SendWithRetries(const Request& request);
  absl::StatusOr<Response> SendExpectingSuccess(const Request& request);
  absl::Status PutInParts(const std::string& object, const std::string& upload_id,
                          absl::FunctionRef<absl::StatusOr<bool>()> fill, std::string& part);
  absl::StatusOr<Response> Attempt(const Request& request, const std::atomic<bool>& cancelled);
  void AbortUploads();
  absl::Status Probe();
  absl::Status ProbeConditions(const std::string& etag);
  void ProbeWhenInDoubt();
  void SetFailure(absl::Status failure);

  const Options options_;
  const std::string probe_object_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<bool> needs_probe_ = true;
  std::atomic<bool> ignores_conditions_ = false;
  std::atomic<bool> answers_403_for_missing_ = false;
  std::atomic<bool> wants_bare_etags_ = false;

  mutable absl::Mutex mu_;
  absl::Status failure_ ABSL_GUARDED_BY(mu_);
  bool is_healthy_ ABSL_GUARDED_BY(mu_) = false;
  Credentials credentials_ ABSL_GUARDED_BY(mu_);
  // Requests that abort failed uploads, whose parts are billed until then.
  std::vector<Request> aborts_ ABSL_GUARDED_BY(mu_);
  absl::Notification closing_;
  std::jthread prober_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_BUCKET_H_
