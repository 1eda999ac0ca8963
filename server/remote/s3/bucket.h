// An S3 bucket, with retries and a circuit breaker.

#ifndef KERNCACHE_SERVER_REMOTE_S3_BUCKET_H_
#define KERNCACHE_SERVER_REMOTE_S3_BUCKET_H_

#include <atomic>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "server/remote/circuit_breaker.h"
#include "server/remote/object_store.h"
#include "server/remote/s3/credentials.h"
#include "server/remote/s3/http.h"

namespace kerncache::remote {

// It starts whether or not the store answers. A store that stalls or cannot be reached trips the
// breaker. An error response may concern only that request, so it triggers a probe that decides
// whether to trip the breaker.
class Bucket final : public ObjectStore {
 public:
  explicit Bucket(Options options);
  ~Bucket() override;

  // Takes over the options' credentials, or their command.
  void SetCredentials(const Options& options) { credentials_.Configure(options); }

  std::string name() const override { return "s3://" + options_.bucket + "/" + options_.prefix; }
  absl::StatusOr<std::string> Secret() override { return options_.cluster_secret; }
  absl::StatusOr<bool> Download(const std::string& object, Sink take) override;
  // Large objects go in parts, so that memory stays bounded.
  absl::Status Put(const std::string& object, uint64_t size, Source next) override;
  absl::Status Delete(const std::string& object) override;
  absl::Status List(const std::string& prefix, Visitor visit) override;
  absl::StatusOr<std::optional<Versioned>> ReadVersioned(const std::string& object) override;
  absl::StatusOr<std::optional<std::string>> WriteVersioned(const std::string& object,
                                                            const std::string& text,
                                                            const std::string& version) override;
  absl::Status EraseVersioned(const std::string& object, const std::string& version) override;
  absl::Status CheckConditionalWrites() const override;
  absl::Status failure() const override { return breaker_.failure(); }
  bool AwaitHealthy(absl::Duration timeout) override { return breaker_.AwaitHealthy(timeout); }
  std::vector<std::string> warnings() const override;
  void Cancel() override;

 private:
  // Answers about an object, such as 404 and 412, are responses and not errors.
  absl::StatusOr<Response> Send(const Request& request);
  absl::StatusOr<Response> SendWithRetries(const Request& request);
  absl::StatusOr<Response> SendExpectingSuccess(const Request& request);
  absl::Status PutInParts(const std::string& object, const std::string& upload_id,
                          absl::FunctionRef<absl::StatusOr<bool>()> fill, std::string& part);
  absl::StatusOr<Response> Attempt(const Request& request, const std::atomic<bool>& cancelled);
  // Returns the If-Match header, with or without quotes as this store requires.
  std::string IfMatch(const std::string& etag) const;
  void AbortUploads();
  absl::Status Probe();
  absl::Status ProbeConditions(const std::string& etag);

  const Options options_;
  // Stores limit the writes to one object, so no two daemons probe the same.
  const std::string probe_object_;
  CredentialSource credentials_;
  CircuitBreaker breaker_;
  std::atomic<bool> cancelled_ = false;
  // Whether the store has been seen to ignore If-None-Match or If-Match.
  std::atomic<bool> ignores_conditions_ = false;
  // Whether it has been seen to answer 403 for a missing object. Send turns that into 404.
  std::atomic<bool> answers_403_for_missing_ = false;
  std::atomic<bool> wants_bare_etags_ = false;

  absl::Mutex mu_;
  // Requests that abort failed uploads, whose parts are billed until then.
  std::vector<Request> aborts_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_S3_BUCKET_H_
