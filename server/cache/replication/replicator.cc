#include "server/cache/replication/replicator.h"

#include <algorithm>

#include "absl/hash/hash.h"
#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "server/cache/cache.h"

namespace kerncache::cache {
namespace {

constexpr int kFetchThreads = 32;
constexpr int kUploadThreads = 16;
constexpr int kMaxUploadAttempts = 8;
// In bytes. The first holds about 100,000 ordinary keys.
constexpr size_t kMaxUploadQueue = 32 * kMiB;
constexpr size_t kMaxFetchQueue = 4 * kMiB;

bool Supersedes(const store::Record& a, const store::Record& b) {
  auto same_file = [](const v1::File& x, const v1::File& y) {
    return x.path() == y.path() && x.size() == y.size() && x.type() == y.type();
  };
  auto same_piece = [](const store::Piece& x, const store::Piece& y) {
    return x.sha256() == y.sha256() && x.data() == y.data();
  };
  return FromProto(a.entry().create_time()) > FromProto(b.entry().create_time()) &&
         !(std::ranges::equal(a.entry().files(), b.entry().files(), same_file) &&
           std::ranges::equal(a.pieces(), b.pieces(), same_piece));
}

}  // namespace

Replicator::Replicator(Cache* cache, std::unique_ptr<Tier> tier)
    : cache_(*cache), tier_(std::move(tier)) {
  uploads_.emplace(kUploadThreads, std::bind_front(&Replicator::UploadStep, this));
  fetches_.emplace(kFetchThreads, std::bind_front(&Replicator::FetchStep, this));
  remote_leases_.emplace(
      tier_.get(), cache_.store().directory().path(),
      RemoteLeases::Hooks{.fetch = [this](auto& key) { return Fetch(key, absl::Seconds(1)); },
                          .is_uploading = [this](auto& key) { return IsAboutToArrive(key); }});
}

Replicator::~Replicator() {
  // Fetches end leases, and so must not run into claims that are being destroyed.
  cache_.leases().Close();
  remote_leases_.reset();
  closing_ = true;
  tier_->Cancel();
  fetches_.reset();
  uploads_.reset();
}

absl::Status Replicator::Resume() {
  KC_ASSIGN_OR_RETURN(const auto marks, cache_.store().ListUnsent());
  const absl::MutexLock lock(&pending_mu_);
  for (const auto& [key, what] : marks) {
    const std::string id = store::EncodeKey(key);
    pending_[absl::HashOf(id)] = {
        what == store::Unsent::kDeletion ? absl::InfinitePast() : absl::InfiniteFuture(),
        ++pushes_};
    uploads_->Schedule(id);
  }
  return absl::OkStatus();
}

bool Replicator::Covers(const std::string& space) const {
  if (tier_->traits().is_personal) return true;
  const std::shared_ptr<const Policy> policy = cache_.policy();
  const auto shared = policy->namespaces.find(space);
  return shared == policy->namespaces.end() ? space == kTunedNamespace : shared->second.remote;
}

std::vector<std::string> Replicator::namespaces(const Caller& caller) const {
  std::set<std::string> spaces = {kTunedNamespace};
  const std::shared_ptr<const Policy> policy = cache_.policy();
  for (const auto& [space, shared] : policy->namespaces) {
    if (Covers(space)) spaces.insert(space);
  }
  if (tier_->traits().is_personal) {
    spaces.insert(policy->HomeOf(caller));
    for (const auto& [space, usage] : cache_.store().usage()) spaces.insert(space);
  }
  return {spaces.begin(), spaces.end()};
}

bool Replicator::Fetch(const v1::Key& key, absl::Duration timeout) {
  const std::string id = store::EncodeKey(key);
  fetches_->Start(id);
  fetches_->Prioritize(id);
  return fetches_->Await(id, timeout);
}

bool Replicator::FetchLater(const v1::Key& key) {
  if (fetches_->memory() >= kMaxFetchQueue / 2) return false;
  fetches_->Start(store::EncodeKey(key));
  return true;
}

std::vector<bool> Replicator::FetchAll(std::span<const v1::Key> keys,
                                       absl::FunctionRef<bool()> keep_waiting) {
  std::vector<bool> done(keys.size());
  size_t started = 0, first_open = 0;
  absl::Time last_progress = SteadyNow();
  while (first_open < keys.size()) {
    // A full queue still takes one key of each caller.
    for (; started < keys.size() && (fetches_->memory() < kMaxFetchQueue || started == first_open);
         ++started) {
      fetches_->Start(store::EncodeKey(keys[started]));
    }
    // Each caller's first key goes ahead, so that a long batch holds up no short one.
    const std::string first = store::EncodeKey(keys[first_open]);
    fetches_->Prioritize(first);
    if (fetches_->Await(first, absl::Milliseconds(250))) {
      done[first_open++] = true;
      last_progress = SteadyNow();
    } else {
      // One large value must not hide that the others are arriving.
      for (size_t i = first_open + 1; i < started; ++i) {
        if (done[i] || fetches_->Has(store::EncodeKey(keys[i]))) continue;
        done[i] = true;
        last_progress = SteadyNow();
      }
    }
    while (first_open < keys.size() && done[first_open]) ++first_open;
    if (SteadyNow() - last_progress >= fetch_timeout() || !keep_waiting()) break;
  }
  return done;
}

void Replicator::Push(const v1::Key& key, absl::Time expiry) {
  Enqueue(key, store::Unsent::kValue, expiry);
}

void Replicator::PushDeletion(const v1::Key& key) {
  Enqueue(key, store::Unsent::kDeletion, absl::InfinitePast());
}

bool Replicator::IsPushing(const v1::Key& key) const {
  const absl::MutexLock lock(&pending_mu_);
  const auto found = pending_.find(absl::HashOf(store::EncodeKey(key)));
  return found != pending_.end() && !found->second.if_absent;
}

bool Replicator::IsAboutToArrive(const v1::Key& key) {
  if (!tier_->health().failure.ok()) return false;
  const absl::MutexLock lock(&pending_mu_);
  const auto found = pending_.find(absl::HashOf(store::EncodeKey(key)));
  return found != pending_.end() && found->second.failures == 0;
}

void Replicator::NoteUse(const v1::Key& key) {
  if (!tier_->traits().is_personal || uploads_->memory() >= kMaxUploadQueue / 2) return;
  const std::string id = store::EncodeKey(key);
  const absl::MutexLock lock(&pending_mu_);
  if (!MarkAsSeen(id) || pending_.contains(absl::HashOf(id))) return;
  pending_[absl::HashOf(id)] = {absl::InfiniteFuture(), ++pushes_, /*if_absent=*/true};
  uploads_->Schedule(id);
}

bool Replicator::MarkAsSeen(const std::string& id) {
  constexpr absl::Duration kRememberFor = absl::Minutes(10);
  constexpr size_t kMaxRemembered = 200'000;
  if (!tier_->traits().is_personal) return false;
  if (SteadyNow() - seen_since_ > kRememberFor || seen_.size() == kMaxRemembered) {
    seen_.clear();
    seen_since_ = SteadyNow();
  }
  return seen_.insert(absl::HashOf(id)).second;
}

v1::FlushResponse Replicator::Flush(absl::FunctionRef<bool()> keep_waiting) {
  constexpr int kTriesToWaitFor = 2;
  const auto has_work = [this] {
    const absl::MutexLock lock(&pending_mu_);
    return std::ranges::any_of(pending_,
                               [](auto& each) { return each.second.failures < kTriesToWaitFor; });
  };
  absl::Status failure;
  bool is_unfinished = false;
  while ((failure = tier_->health().failure).ok() &&
         (is_unfinished = has_work() || remote_leases_->IsReleasing()) && keep_waiting()) {
    absl::SleepFor(absl::Milliseconds(5));
  }
  v1::FlushResponse response;
  const absl::MutexLock lock(&pending_mu_);
  response.set_unsent(pending_.size());
  if (pending_.empty()) return response;
  if (!is_unfinished) failure.Update(last_refusal_);
  response.set_reason(failure.ok() ? "the time ran out" : std::string(Message(failure)));
  return response;
}

void Replicator::Enqueue(const v1::Key& key, store::Unsent what, absl::Time gone_at) {
  const std::string id = store::EncodeKey(key);
  if (uploads_->memory() >= kMaxUploadQueue && !uploads_->Has(id)) {
    return Count(key, Counter::kRemoteDropped);
  }
  const absl::MutexLock lock(&pending_mu_);
  cache_.store()
      .SetUnsent(key, what)
      .IgnoreError();  // An error loses the upload only if the daemon restarts.
  pending_[absl::HashOf(id)] = {gone_at, ++pushes_};
  MarkAsSeen(id);
  uploads_->Schedule(id);
}

void Replicator::Acquire(const v1::Key& key, bool resumes, RemoteLeases::Report report) {
  remote_leases_->Acquire(key, resumes, std::move(report));
}

void Replicator::Release(const v1::Key& key) {
  // Other nodes may be waiting for this one, so it goes first.
  uploads_->Prioritize(store::EncodeKey(key));
  remote_leases_->Release(key);
}

absl::StatusOr<bool> Replicator::Delete(const v1::Key& key) {
  KC_RETURN_IF_ERROR(tier_->health().failure);
  const bool was_pushing = IsPushing(key);
  if (!uploads_->Await(store::EncodeKey(key), tier_->traits().timeout)) {
    return absl::UnavailableError("the entry is still being written to the bucket: try again");
  }
  if (!tier_->Has(key).value_or(true)) return was_pushing;
  KC_RETURN_IF_ERROR(tier_->Delete(key));
  return true;
}

absl::Status Replicator::List(const std::string& space,
                              const std::optional<std::string>& config_hash,
                              absl::FunctionRef<absl::Status(const v1::Entry&)> visit) {
  return tier_->List(space, config_hash, [&](const absl::StatusOr<v1::Entry>& entry) {
    if (entry.ok()) return visit(*entry);
    v1::Key unknown;
    unknown.set_namespace_(space);
    Reject(unknown, entry.status());
    return absl::OkStatus();
  });
}

Replicator::Health Replicator::health() const {
  const Tier::Health tier = tier_->health();
  Health health{!tier.failure.ok(), uploads_->size()};
  if (health.down) {
    health.warnings.push_back(
        fmt::format("{}; {} uploads wait", Message(tier.failure), health.queued));
  }
  if (tier.needs_admin) health.errors = health.warnings;
  health.warnings.insert(health.warnings.end(), tier.warnings.begin(), tier.warnings.end());
  return health;
}

KeyedWorkerPool::Next Replicator::FetchStep(const std::string& id) {
  const v1::Key key = store::DecodeKey(id);
  const auto local = cache_.store().Peek(key);
  // While an upload is pending, the tier's version is stale.
  if (!local.ok() || IsPushing(key)) return std::nullopt;
  const absl::StatusOr<bool> copied = CopyFromTier(key, *local);
  if (absl::IsDataLoss(copied.status())) Reject(key, copied.status());
  Count(key, copied.value_or(false) ? Counter::kRemoteHits : Counter::kRemoteMisses);
  if (!copied.value_or(false)) return std::nullopt;
  {
    const absl::MutexLock lock(&pending_mu_);
    MarkAsSeen(id);
  }
  cache_.labels().NoteChange(key);
  cache_.leases().Fulfil(key);
  return std::nullopt;
}

absl::StatusOr<bool> Replicator::CopyFromTier(const v1::Key& key,
                                              const std::optional<store::Reader>& local) {
  store::Store& store = cache_.store();
  Charge memory = cache_.admission().OpenBuffers("daemon:fetches");
  std::optional<store::Upload> upload;
  auto begin = [&](const store::Record& record) -> absl::StatusOr<bool> {
    v1::PutHeader header = store::HeaderFor(record.entry(), store.now());
    header.set_pinned(false);  // A pin applies only to the node on which it was set.
    const bool expired = FromProto(header.lifetime()) < absl::ZeroDuration();
    if (expired || (local && !Supersedes(record, local->record()))) return false;
    KC_RETURN_IF_ERROR(AwaitBuffers(memory, BuffersFor(record.entry().size()),
                                    [this] { return closing_.load(); }));
    KC_ASSIGN_OR_RETURN(upload, store.BeginUpload(header, record.entry().writer()));
    return true;
  };
  KC_ASSIGN_OR_RETURN(const bool whole,
                      tier_->Read(key, begin, [&](auto piece) { return upload->Append(piece); }));
  if (!whole) return false;
  upload->ReplaceOnly(local ? local->entry().checksum() : 0);
  KC_RETURN_IF_ERROR(std::move(*upload).Commit().status());
  return true;
}

KeyedWorkerPool::Next Replicator::UploadStep(const std::string& id) {
  const v1::Key key = store::DecodeKey(id);
  Pending sent;
  {
    const absl::MutexLock lock(&pending_mu_);
    const auto found = pending_.find(absl::HashOf(id));
    if (found == pending_.end()) return std::nullopt;
    sent = found->second;
  }
  const absl::Status status = Covers(key.namespace_()) ? CopyToTier(key, sent) : absl::OkStatus();
  if (absl::IsUnavailable(status) || (closing_ && !status.ok())) return absl::ZeroDuration();

  const absl::MutexLock lock(&pending_mu_);
  Pending& pending = pending_[absl::HashOf(id)];
  // The key was pushed again meanwhile, so another step is already queued.
  if (pending.serial != sent.serial) return std::nullopt;
  if (!status.ok()) {
    last_refusal_ = status;
    if (++pending.failures < kMaxUploadAttempts && !absl::IsOutOfRange(status)) {
      return Jitter(absl::Seconds(1 << pending.failures));
    }
    Count(key, Counter::kRemoteDropped);
    Log(LogLevel::kWarning, "gave up writing {} to {}: {}", FormatKey(key), name(),
        Message(status));
  }
  pending_.erase(absl::HashOf(id));
  if (!sent.if_absent) cache_.store().SetUnsent(key, store::Unsent::kNothing).IgnoreError();
  return std::nullopt;
}

absl::Status Replicator::CopyToTier(const v1::Key& key, const Pending& pending) {
  if (pending.if_absent && tier_->Has(key).value_or(false)) return absl::OkStatus();
  KC_RETURN_IF_ERROR(tier_->AwaitWritable(absl::Milliseconds(500)));
  KC_ASSIGN_OR_RETURN(const std::optional<store::Reader> reader, cache_.store().Peek(key));
  if (!reader) {
    if (pending.gone_at <= cache_.store().now()) KC_RETURN_IF_ERROR(tier_->Delete(key));
    Count(key, Counter::kRemoteDropped);
    return absl::OkStatus();
  }
  const uint64_t size = reader->entry().stored_size();
  Charge memory = cache_.admission().OpenBuffers("daemon:uploads");
  KC_RETURN_IF_ERROR(AwaitBuffers(memory, std::min(size, Tier::kMaxBuffered) + BuffersFor(size),
                                  [this] { return closing_.load(); }));
  KC_RETURN_IF_ERROR(
      tier_->Write(reader->record(), [&](auto& piece) { return reader->EncodedChunk(piece); }));
  Count(key, Counter::kRemoteUploads);
  return absl::OkStatus();
}

void Replicator::Reject(const v1::Key& key, const absl::Status& why) {
  Count(key, Counter::kRemoteRejected);
  Log(LogLevel::kWarning, "refusing {}", Message(why));
}

void Replicator::Count(const v1::Key& key, Counter counter) {
  cache_.counters().For(key).Add(counter);
}

}  // namespace kerncache::cache
