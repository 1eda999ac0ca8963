#ifndef KERNCACHE_SERVER_REMOTE_OBJECT_TIER_H_
#define KERNCACHE_SERVER_REMOTE_OBJECT_TIER_H_

#include <memory>
#include <optional>

#include "server/cache/replication/tier.h"
#include "server/remote/object_store.h"
#include "server/remote/options.h"
#include "server/remote/secret_verifier.h"

namespace kerncache::remote {

// Keeps entries as signed objects, in a bucket or a directory.
class ObjectTier final : public cache::Tier {
 public:
  ObjectTier(std::unique_ptr<ObjectStore> objects, const Options& options);
  ~ObjectTier() override { Cancel(); }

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
  absl::Status EraseClaim(const v1::Key& key, const std::string& version) override;
  absl::Status AwaitWritable(absl::Duration timeout) override;
  void Cancel() override { objects_->Cancel(); }

 private:
  // Waits only for the first answers after the start.
  absl::Status CheckWritable(absl::Duration timeout);
  absl::StatusOr<std::optional<v1::Entry>> Describe(const ObjectStore::Listed& listed);

  const std::unique_ptr<ObjectStore> objects_;
  const Traits traits_;
  // None if the store keeps the secret itself, since all nodes then have the same.
  std::optional<SecretVerifier> secret_verifier_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_OBJECT_TIER_H_
