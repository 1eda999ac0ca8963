#include "server/remote/s3_tier.h"

#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "server/remote/claims.h"
#include "server/remote/copy.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

using Counter = cache::Counter;

constexpr int kFetchThreads = 16;
constexpr int kUploadThreads = 4;
constexpr int kMaxUploadAttempts = 8;
constexpr size_t kMaxQueuedUploads = 100'000;
constexpr size_t kMaxQueuedFetches = 10'000;

class S3Tier final : public cache::Tier {
 public:
  S3Tier(const Options& options, cache::Cache* cache)
      : cache_(*cache), bucket_(options, options.prefix + kProbeObject) {
    claims_.emplace(
        &bucket_,
        Claims::Hooks{
            .fetch = [this](auto& key) { return Fetch(key, absl::Now() + absl::Seconds(1)); },
            .is_uploading = [this](auto& key) { return uploads_.Has(store::EncodeKey(key)); }});
  }

  ~S3Tier() override {
    // Fetches end leases, and so must not run into claims that are being destroyed.
    cache_.leases().Close();
    claims_.reset();
    bucket_.Cancel();
  }

  void Resume(const std::vector<std::pair<v1::Key, store::Unsent>>& unsent) {
    for (const auto& [key, what] : unsent) uploads_.Wake(store::EncodeKey(key));
  }

  bool Covers(const std::string& space) const override {
    const std::shared_ptr<const cache::Policy> policy = cache_.policy();
    const auto shared = policy->namespaces.find(space);
    return shared == policy->namespaces.end() ? space == cache::kTunedNamespace
                                              : shared->second.remote;
  }

  std::vector<std::string> namespaces() const override {
    std::vector<std::string> spaces = {cache::kTunedNamespace};
    const std::shared_ptr<const cache::Policy> policy = cache_.policy();
    for (const auto& [space, shared] : policy->namespaces) {
      if (shared.remote) spaces.push_back(space);
    }
    return spaces;
  }

  bool Fetch(const v1::Key& key, absl::Time deadline) override {
    if (fetches_.size() >= kMaxQueuedFetches) return true;
    return fetches_.Finish(store::EncodeKey(key), deadline);
  }

  void Push(const v1::Key& key) override {
    if (uploads_.size() >= kMaxQueuedUploads) return Count(key, Counter::kRemoteDropped);
    const absl::MutexLock lock(&outbox_mu_);
    cache_.store().SetUnsent(key, store::Unsent::kValue).IgnoreError();  // Then it only fails to outlive a restart.
    uploads_.Wake(store::EncodeKey(key));
  }

  void Acquire(const v1::Key& key, std::function<void(const Claim&)> report) override {
    claims_->Acquire(key, std::move(report));
  }

  void Release(const v1::Key& key) override {
    // Other nodes may be waiting for this one, so it goes first.
    uploads_.Hurry(store::EncodeKey(key));
    claims_->Release(key);
  }

  absl::StatusOr<bool> Delete(const v1::Key& key) override {
    const std::string id = store::EncodeKey(key);
    KC_RETURN_IF_ERROR(bucket_.failure());
    if (uploads_.Has(id) && !uploads_.Finish(id, absl::Now() + bucket_.options().timeout)) {
      return absl::UnavailableError("the entry is still being written to the bucket: try again");
    }
    const absl::StatusOr<std::optional<v1::Entry>> entry =
        DescribeObject(bucket_, EntryObject(key));
    if (entry.ok() && !*entry) return false;
    KC_RETURN_IF_ERROR(DeleteFromBucket(bucket_, key));
    return true;
  }

  absl::Status List(const std::string& space, const std::optional<std::string>& config_hash,
                    absl::FunctionRef<absl::Status(const v1::Entry&)> visit) override {
    const std::string& prefix = bucket_.options().prefix;
    auto describe = [&](const std::string& object, absl::Time written) -> absl::Status {
      const std::string name = object.substr(std::min(prefix.size(), object.size()));
      // A name with anything else in it is not ours, and is not safe in a URL.
      if (!IsEntryObject(space, name)) return absl::OkStatus();
      absl::StatusOr<std::optional<v1::Entry>> entry = DescribeObject(bucket_, name);
      if (absl::IsDataLoss(entry.status())) {
        v1::Key unknown;
        unknown.set_namespace_(space);
        Reject(unknown, name, entry.status());
        return absl::OkStatus();
      }
      if (!entry.ok() || !*entry) return entry.status();
      *(*entry)->mutable_use_time() = ToProto(written);
      return visit(**entry);
    };
    return bucket_.List(prefix + EntriesPrefix(space, config_hash), describe);
  }

  std::string name() const override {
    return fmt::format("s3://{}/{}", bucket_.options().bucket, bucket_.options().prefix);
  }

  absl::Duration patience() const override { return 2 * bucket_.options().timeout; }

  Health health() const override {
    const absl::Status failure = bucket_.failure();
    Health health{!failure.ok(), uploads_.size()};
    if (!failure.ok()) {
      health.warnings.push_back(
          fmt::format("{}; {} uploads wait", Message(failure), health.queued));
    }
    if (bucket_.ignores_conditions()) health.warnings.emplace_back(kNoConditionalWrites);
    return health;
  }

 private:
  Workers::Next FetchStep(const std::string& id) {
    const v1::Key key = store::DecodeKey(id);
    const auto local = cache_.store().Peek(key);
    // While the bucket is behind this node, what it has is stale.
    if (!local.ok() || uploads_.Has(id)) return std::nullopt;
    const absl::StatusOr<bool> copied = CopyFromBucket(bucket_, cache_.store(), key, *local);
    if (absl::IsDataLoss(copied.status())) Reject(key, EntryObject(key), copied.status());
    Count(key, copied.value_or(false) ? Counter::kRemoteHits : Counter::kRemoteMisses);
    if (copied.value_or(false)) cache_.leases().Fulfil(key);
    return std::nullopt;
  }

  Workers::Next UploadStep(const std::string& id) {
    const v1::Key key = store::DecodeKey(id);
    const std::optional<uint64_t> sent = cache_.store().ChecksumOf(key);
    const absl::Status status = Covers(key.namespace_()) ? Upload(key) : absl::OkStatus();
    if (absl::IsUnavailable(status)) {
      bucket_.AwaitRecovery(absl::Milliseconds(500));
      return absl::ZeroDuration();
    }
    {
      const absl::MutexLock lock(&outbox_mu_);
      if (const int failures = ++failures_[id]; !status.ok() && failures < kMaxUploadAttempts) {
        return Jitter(absl::Seconds(1 << failures));
      }
      failures_.erase(id);
    }
    if (!status.ok()) {
      Count(key, Counter::kRemoteDropped);
      Log(LogLevel::kWarning, "gave up writing {} to the bucket: {}", cache::FormatKey(key),
          Message(status));
      DeleteFromBucket(bucket_, key).IgnoreError();
    }
    // A put that came meanwhile has its own turn to come.
    const absl::MutexLock lock(&outbox_mu_);
    if (cache_.store().ChecksumOf(key) == sent) cache_.store().SetUnsent(key, store::Unsent::kNothing).IgnoreError();
    return std::nullopt;
  }

  absl::Status Upload(const v1::Key& key) {
    const absl::Status status = CopyToBucket(bucket_, cache_.store(), key);
    // An entry that has gone has still replaced whatever the bucket holds.
    KC_RETURN_IF_ERROR(absl::IsNotFound(status) ? DeleteFromBucket(bucket_, key) : status);
    Count(key, status.ok() ? Counter::kRemoteUploads : Counter::kRemoteDropped);
    return absl::OkStatus();
  }

  void Reject(const v1::Key& key, const std::string& object, const absl::Status& why) {
    Count(key, Counter::kRemoteRejected);
    Log(LogLevel::kWarning, "refusing {}{}: {}", name(), object, Message(why));
  }

  void Count(const v1::Key& key, Counter counter) { cache_.counters().For(key).Add(counter); }

  cache::Cache& cache_;
  Bucket bucket_;
  absl::Mutex outbox_mu_;
  std::map<std::string, int> failures_ ABSL_GUARDED_BY(outbox_mu_);
  Workers uploads_{kUploadThreads, std::bind_front(&S3Tier::UploadStep, this)};
  Workers fetches_{kFetchThreads, std::bind_front(&S3Tier::FetchStep, this)};
  std::optional<Claims> claims_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<cache::Tier>> StartS3Tier(const Options& options,
                                                         cache::Cache* cache) {
  KC_ASSIGN_OR_RETURN(const auto unsent, cache->store().ListUnsent());
  auto tier = std::make_unique<S3Tier>(options, cache);
  tier->Resume(unsent);
  return tier;
}

}  // namespace kerncache::remote
