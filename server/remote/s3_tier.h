#ifndef KERNCACHE_SERVER_REMOTE_S3_TIER_H_
#define KERNCACHE_SERVER_REMOTE_S3_TIER_H_

#include "server/cache/replication/tier.h"
#include "server/remote/bucket.h"
#include "server/remote/options.h"
#include "server/remote/secret_verifier.h"

namespace kerncache::remote {

// Keeps entries in an S3 bucket. It starts whether or not the store answers.
class S3Tier final : public cache::Tier {
 public:
  explicit S3Tier(const Options& options);
  ~S3Tier() override { Cancel(); }

  void SetCredentials(Credentials credentials) { bucket_.SetCredentials(std::move(credentials)); }

  const Traits& traits() const override { return traits_; }
  Health health() const override;
  absl::StatusOr<bool> Read(const v1::Key& key,
                            absl::FunctionRef<absl::StatusOr<bool>(const store::Record&)> wanted,
                            absl::FunctionRef<absl::Status(std::string_view)> on_piece) override;
  absl::Status Write(
      const store::Record& record,
      absl::FunctionRef<absl::StatusOr<std::string>(const store::Piece&)> chunk_of) override;
  absl::StatusOr<bool> Has(const v1::Key& key) override;
  absl::Status Delete(const v1::Key& key) override;
  absl::Status List(
      const std::string& space, const std::optional<std::string>& config_hash,
      absl::FunctionRef<absl::Status(const absl::StatusOr<v1::Entry>&)> visit) override;
  absl::StatusOr<std::optional<Claim>> ReadClaim(const v1::Key& key) override;
  absl::StatusOr<std::optional<std::string>> WriteClaim(const v1::Key& key, const std::string& text,
                                                        const std::string& version) override;
  void EraseClaim(const v1::Key& key, const std::string& version) override;
  absl::Status AwaitWritable(absl::Duration timeout) override;
  void Cancel() override { bucket_.Cancel(); }

 private:
  // Waits only for the first answers after the start.
  absl::Status CheckWritable();
  absl::StatusOr<std::optional<v1::Entry>> Describe(const Bucket::Listed& listed);
  const std::string& prefix() const { return bucket_.options().prefix; }

  const Traits traits_;
  Bucket bucket_;
  SecretVerifier secret_verifier_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_S3_TIER_H_
