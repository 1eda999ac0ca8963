#include "server/cache/cache.h"

#include <algorithm>

#include "common/files.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "server/cache/requests.h"

namespace kerncache::cache {
namespace {

void FillDefaults(const Policy& policy, const Caller& caller, v1::Key& key) {
  if (key.namespace_().empty()) key.set_namespace_(policy.HomeOf(caller));
  if (key.kind().empty()) key.set_kind(kDefaultKind);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Cache>> Cache::Open(store::Store::Options options,
                                                   uint64_t in_flight_memory,
                                                   Leases::Clock steady_clock) {
  std::unique_ptr<Cache> cache(new Cache(options.clock, in_flight_memory, std::move(steady_clock)));
  options.on_removal = std::bind_front(&Cache::OnRemoval, cache.get());
  KC_ASSIGN_OR_RETURN(cache->store_, store::Store::Open(std::move(options)));
  cache->labels_ = std::make_unique<Labels>(cache->store_.get(), [&self = *cache](auto& list) {
    if (Replicator* replicator = self.ReplicatorFor(list.namespace_())) replicator->Push(list);
  });
  const std::filesystem::path activity = cache->store_->directory().path() / "activity";
  cache->runs_ = std::make_unique<Runs>(activity / "runs", Runs::Limits());
  cache->activity_files_ = std::make_unique<ActivityFiles>(
      activity, cache->store_->now(), &cache->counters_, cache->runs_.get(), &cache->history_);
  return cache;
}

absl::Status Cache::Attach(std::unique_ptr<Tier> tier) {
  replicator_ = std::make_unique<Replicator>(this, std::move(tier));
  prefetcher_ = std::make_unique<Prefetcher>(store_.get(), labels_.get(), replicator_.get());
  return replicator_->Resume();
}

absl::StatusOr<Caller> Cache::JoinRun(Caller caller, const v1::RunIdentity& identity) {
  KC_RETURN_IF_ERROR(CheckRequest(identity));
  caller.run = runs_->Join(caller.name, identity, store_->now());
  return caller;
}

absl::StatusOr<std::optional<Download>> Cache::Get(const Caller& caller,
                                                   const v1::GetRequest& request, Scope scope) {
  KC_ASSIGN_OR_RETURN(std::vector<v1::Key> candidates, Candidates(caller, request));
  if (!request.peek()) NoteForPrefetch(caller, candidates.back().namespace_(), nullptr);
  KC_ASSIGN_OR_RETURN(std::optional<store::Reader> reader, Find(candidates, request.peek(), scope));
  Counters::Row& counters = request.peek() ? uncounted_ : counters_.For(candidates.back());
  Run* const run = request.peek() ? nullptr : caller.run.get();
  if (reader && run != nullptr) {
    run->NoteHit(KeyAskedFor(candidates.back(), request), reader->entry().fields());
    if (!request.reports_saving()) {
      run->NoteSaving(FromProto(reader->entry().cost()), nullptr, store_->now());
    }
    AddRunLabel(caller, candidates.back().namespace_(), reader->entry().key());
  }
  if (reader && !request.peek() && replicator_ != nullptr) {
    replicator_->NoteUse(reader->entry().key());
  }
  if (reader) return Download(*std::move(reader), &counters, !request.reports_saving());
  if (request.peek() || request.speculative()) return std::nullopt;
  counters.Add(Counter::kMisses);
  Miss miss;
  for (v1::Key& key : candidates) *miss.add_tried() = std::move(key);
  *miss.mutable_request() = request;
  AddMiss(caller, std::move(miss));
  return std::nullopt;
}

void Cache::AddMiss(const Caller& caller, Miss miss) {
  *miss.mutable_time() = ToProto(store_->now());
  history_.FindRemoval(miss);
  if (caller.run != nullptr) {
    caller.run->NoteMiss(miss);
    miss.set_run_id(caller.run->id());
    miss.set_label(caller.run->label());
  }
  history_.AddMiss(caller.name, std::move(miss));
}

void Cache::AddRunLabel(const Caller& caller, const std::string& space, const v1::Key& key) {
  if (caller.run == nullptr) return;
  const std::shared_ptr<const Policy> rules = policy();
  const bool may_write = rules->Allows(caller, Right::kWrite, space);
  labels_->Add(may_write ? space : rules->HomeOf(caller), caller.run->label(), key);
  NoteForPrefetch(caller, space, &key);
}

void Cache::NoteForPrefetch(const Caller& caller, const std::string& space, const v1::Key* key) {
  if (prefetcher_ != nullptr && caller.run != nullptr &&
      policy()->Allows(caller, Right::kWrite, space)) {
    prefetcher_->Note(*caller.run, space, key);
  }
}

void Cache::WriteLists() {
  labels_->Flush();
  if (prefetcher_ != nullptr) prefetcher_->Flush();
}

absl::StatusOr<std::optional<store::Reader>> Cache::Find(const std::vector<v1::Key>& candidates,
                                                         bool peek, Scope scope) {
  // Any local hit comes first, so that none waits for the tier.
  for (const v1::Key& key : candidates) {
    KC_ASSIGN_OR_RETURN(std::optional<store::Reader> reader,
                        peek ? store_->Peek(key) : store_->Read(key));
    if (reader) return reader;
  }
  if (peek || scope == Scope::kNode || replicator_ == nullptr) return std::nullopt;
  const absl::Time deadline = SteadyNow() + replicator_->fetch_timeout();
  for (const v1::Key& key : candidates) {
    if (!replicator_->Covers(key.namespace_())) continue;
    if (!replicator_->Fetch(key, deadline - SteadyNow())) continue;
    KC_ASSIGN_OR_RETURN(std::optional<store::Reader> reader, store_->Read(key));
    if (reader) return reader;
  }
  return std::nullopt;
}

std::vector<bool> Cache::FetchAhead(const Caller& caller, const GetRequests& requests,
                                    bool briefly) {
  std::vector<bool> unfinished(requests.size());
  if (replicator_ == nullptr) return unfinished;
  const absl::Time deadline = SteadyNow() + replicator_->fetch_timeout();
  auto has_time = [&] { return !briefly || SteadyNow() < deadline; };
  auto is_here = [&](const v1::Key& key) { return store_->ChecksumOf(key).has_value(); };

  // Each round asks for the next candidate of every request that still has no value.
  bool has_answers = false;
  for (size_t round = 0;; ++round) {
    std::vector<v1::Key> keys;
    std::vector<int> request_indices;
    for (int i = 0; i < requests.size(); ++i) {
      if (requests[i].peek() || unfinished[i]) continue;
      auto candidates = Candidates(caller, requests[i]).value_or(std::vector<v1::Key>());
      if (std::ranges::any_of(candidates, is_here)) continue;
      std::erase_if(candidates, [&](auto& key) { return !replicator_->Covers(key.namespace_()); });
      if (round >= candidates.size()) continue;
      keys.push_back(std::move(candidates[round]));
      request_indices.push_back(i);
    }
    if (keys.empty()) break;
    const std::vector<bool> done =
        has_time() ? replicator_->FetchAll(keys, has_time) : std::vector<bool>(keys.size());
    for (size_t k = 0; k < keys.size(); ++k) {
      unfinished[request_indices[k]] = !done[k];
      has_answers = has_answers || done[k];
    }
  }
  // A lone request, or one to a tier that never answered, has waited as long as a get would, and so
  // counts as a miss.
  if (requests.size() == 1 || !has_answers) unfinished.assign(unfinished.size(), false);
  return unfinished;
}

absl::StatusOr<std::vector<v1::Key>> Cache::Candidates(const Caller& caller,
                                                       const v1::GetRequest& request) const {
  KC_RETURN_IF_ERROR(CheckRequest(request));
  const std::shared_ptr<const Policy> rules = policy();
  std::vector<v1::Key> candidates;
  auto add = [&](const std::string& space) {
    v1::Key& key = candidates.emplace_back(request.key());
    key.set_namespace_(space);
    FillDefaults(*rules, caller, key);
    KC_RETURN_IF_ERROR(rules->Check(caller, Right::kRead, key.namespace_()));
    if (request.or_shared() && key.has_rank()) candidates.emplace_back(v1::Key(key)).clear_rank();
    return absl::OkStatus();
  };

  if (request.key().namespace_().empty() && request.read_namespaces().empty()) {
    for (const auto& [space, shared] : rules->namespaces) {
      if (shared.read_first && rules->Allows(caller, Right::kRead, space)) {
        KC_RETURN_IF_ERROR(add(space));
      }
    }
  }
  for (const std::string& space : request.read_namespaces()) KC_RETURN_IF_ERROR(add(space));
  KC_RETURN_IF_ERROR(add(request.key().namespace_()));
  return candidates;
}

absl::Status Cache::Report(const Caller& caller, const v1::ReportRequest& request) {
  KC_RETURN_IF_ERROR(CheckRequest(request));
  const std::shared_ptr<const Policy> rules = policy();
  v1::Key row;
  row.set_namespace_(request.namespace_());
  FillDefaults(*rules, caller, row);
  KC_RETURN_IF_ERROR(rules->Check(caller, Right::kRead, row.namespace_()));
  std::vector<v1::Key> keys;
  std::vector<v1::Key> used_locally;
  for (const v1::ReportRequest::Outcome& outcome : request.outcomes()) {
    KC_ASSIGN_OR_RETURN(keys.emplace_back(), Resolve(caller, Right::kRead, outcome.key()));
    if (!outcome.has_local_hit()) continue;
    KC_ASSIGN_OR_RETURN(const auto candidates, Candidates(caller, outcome.local_hit()));
    const auto stored = std::ranges::find_if(
        candidates, [&](const v1::Key& key) { return store_->ChecksumOf(key).has_value(); });
    if (stored != candidates.end()) used_locally.push_back(*stored);
  }

  NoteForPrefetch(caller, row.namespace_(), nullptr);
  for (const v1::Key& key : used_locally) {
    AddRunLabel(caller, row.namespace_(), key);
    if (replicator_ != nullptr) replicator_->NoteUse(key);
  }
  for (int i = 0; i < request.outcomes_size(); ++i) {
    const v1::ReportRequest::Outcome& outcome = request.outcomes(i);
    if (!outcome.has_rejection() && !outcome.has_bypass()) continue;
    row.set_kind(keys[i].kind());
    counters_.For(row).Add(outcome.has_bypass() ? Counter::kBypassed : Counter::kRejected);
    Miss miss;
    *miss.add_tried() = keys[i];
    *miss.mutable_report() = outcome;
    AddMiss(caller, std::move(miss));
  }
  CountSavings(caller, request, std::move(row));
  if (caller.run != nullptr) caller.run->NoteSpans(request);
  return absl::OkStatus();
}

void Cache::CountSavings(const Caller& caller, const v1::ReportRequest& request, v1::Key row) {
  absl::Duration sum;
  for (const auto& outcome : request.outcomes()) sum += FromProto(outcome.saved());
  if (sum == absl::ZeroDuration()) return;
  const v1::Process* process = request.has_process() ? &request.process() : nullptr;
  const absl::Duration gain =
      caller.run == nullptr ? sum : caller.run->NoteSaving(sum, process, store_->now());
  for (const auto& outcome : request.outcomes()) {
    row.set_kind(outcome.key().kind().empty() ? kDefaultKind : outcome.key().kind());
    const absl::Duration share = FromProto(outcome.saved()) * absl::FDivDuration(gain, sum);
    counters_.For(row).Add(Counter::kSavedMilliseconds, absl::ToInt64Milliseconds(share));
  }
}

absl::StatusOr<Put> Cache::BeginPut(const Caller& caller, v1::PutHeader header) {
  header.DiscardUnknownFields();
  KC_RETURN_IF_ERROR(CheckRequest(header));
  KC_ASSIGN_OR_RETURN(*header.mutable_key(), Resolve(caller, Right::kWrite, header.key()));
  Counters::Row& counters = counters_.For(header.key());
  auto begin = [&]() -> absl::StatusOr<Put> {
    KC_ASSIGN_OR_RETURN(Admission::Permit permit, admission_.Admit(caller, Resource::kUpload));
    // The record grows by a piece for each file and each MiB, and the first 64 may hold their
    // bytes.
    KC_ASSIGN_OR_RETURN(store::Upload upload, store_->BeginUpload(header, caller.name));
    const uint64_t pieces = header.files_size() + upload.size() / kChunkSize;
    if (pieces > 8 || header.fields_size() > 0) {
      KC_RETURN_IF_ERROR(permit.ChargeMemory(2 * header.ByteSizeLong() + 400 * pieces +
                                             std::min(upload.size(), 64 * kKiB)));
    }
    std::vector<std::string> labels(header.labels().begin(), header.labels().end());
    if (caller.run != nullptr) {
      labels.push_back(caller.run->label());
      caller.run->NotePut(header, store_->now());
      NoteForPrefetch(caller, header.key().namespace_(), &header.key());
    }
    return Put(this, std::move(upload), &counters, std::move(permit), std::move(labels));
  };
  absl::StatusOr<Put> put = begin();
  if (!put.ok()) counters.Add(Counter::kFailedPuts);
  return put;
}

absl::StatusOr<std::optional<std::string>> Cache::GetBytes(const Caller& caller, const v1::Key& key,
                                                           std::string_view writer) {
  v1::GetRequest request;
  *request.mutable_key() = key;
  return GetBytes(caller, request, writer);
}

absl::StatusOr<std::optional<std::string>> Cache::GetBytes(const Caller& caller,
                                                           const v1::GetRequest& request,
                                                           std::string_view writer) {
  KC_ASSIGN_OR_RETURN(std::optional<Download> download, Get(caller, request));
  if (!download || (!writer.empty() && download->entry().writer() != writer)) return std::nullopt;
  std::string bytes;
  while (!download->done()) {
    const absl::StatusOr<store::Bytes> piece = download->Next();
    if (absl::IsDataLoss(piece.status())) return std::nullopt;
    KC_RETURN_IF_ERROR(piece.status());
    bytes += **piece;
  }
  return bytes;
}

absl::StatusOr<v1::Entry> Cache::PutBytes(const Caller& caller, v1::PutHeader header,
                                          std::string_view bytes) {
  header.add_files()->set_size(bytes.size());
  KC_ASSIGN_OR_RETURN(Put put, BeginPut(caller, std::move(header)));
  KC_RETURN_IF_ERROR(put.Append(bytes));
  return std::move(put).Commit();
}

absl::StatusOr<std::unique_ptr<Leases::Ticket>> Cache::Lease(const Caller& caller,
                                                             const v1::LeaseRequest& request,
                                                             LeaseListener* listener) {
  KC_RETURN_IF_ERROR(CheckRequest(request));
  KC_ASSIGN_OR_RETURN(const v1::Key key, Resolve(caller, Right::kWrite, request.lookup().key()));
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Key> candidates, Candidates(caller, request.lookup()));
  KC_ASSIGN_OR_RETURN(Admission::Permit permit, admission_.Admit(caller, Resource::kLease));
  KC_RETURN_IF_ERROR(permit.ChargeMemory(3 * request.ByteSizeLong()));

  auto is_stored = [&] {
    for (const v1::Key& candidate : candidates) {
      const std::optional<uint64_t> checksum = store_->ChecksumOf(candidate);
      if (checksum) return *checksum != request.unusable_checksum();
    }
    return false;
  };
  return leases_.Join(key, caller.name, request, listener, std::move(permit),
                      ReplicatorFor(key.namespace_()), is_stored);
}

absl::StatusOr<std::optional<v1::Entry>> Cache::Describe(const Caller& caller, const v1::Key& key) {
  KC_ASSIGN_OR_RETURN(const v1::Key resolved, Resolve(caller, Right::kRead, key));
  KC_ASSIGN_OR_RETURN(const std::optional<store::Reader> reader, store_->Peek(resolved));
  return reader ? std::optional(reader->Describe()) : std::nullopt;
}

absl::StatusOr<std::optional<v1::Entry>> Cache::Pin(const Caller& caller, const v1::Key& key,
                                                    bool pinned) {
  // Whoever may delete an entry may also keep it.
  KC_ASSIGN_OR_RETURN(const v1::Key resolved, Resolve(caller, Right::kDelete, key));
  return store_->SetPinned(resolved, pinned);
}

absl::StatusOr<bool> Cache::Delete(const Caller& caller, const v1::Key& key, bool in_tier_too) {
  KC_ASSIGN_OR_RETURN(const v1::Key resolved, Resolve(caller, Right::kDelete, key));
  Replicator* replicator = ReplicatorFor(resolved.namespace_());
  if (in_tier_too && replicator == nullptr) {
    return absl::FailedPreconditionError(
        fmt::format("namespace {} is not kept in a bucket", Quote(resolved.namespace_())));
  }
  KC_ASSIGN_OR_RETURN(const bool was_here, store_->Delete(resolved));
  // The upload of the deleted value will not happen, so the tier's older version must be deleted
  // too.
  if (was_here && replicator != nullptr && replicator->IsPushing(resolved)) {
    replicator->PushDeletion(resolved);
  }
  if (!in_tier_too) return was_here;
  KC_ASSIGN_OR_RETURN(const bool was_in_tier, replicator->Delete(resolved));
  return was_here || was_in_tier;
}

absl::StatusOr<v1::Key> Cache::Resolve(const Caller& caller, Right right, v1::Key key) const {
  KC_RETURN_IF_ERROR(CheckRequest(key));
  const std::shared_ptr<const Policy> rules = policy();
  FillDefaults(*rules, caller, key);
  KC_RETURN_IF_ERROR(rules->Check(caller, right, key.namespace_()));
  return key;
}

void Cache::OnRemoval(const v1::Key& key, store::Removal why) {
  history_.AddRemoval(key, {why, clock_()});
  if (labels_ != nullptr) labels_->NoteChange(key);
  switch (why) {
    case store::Removal::kDeleted:
      return;
    case store::Removal::kEvicted:
      return counters_.For(key).Add(Counter::kEvictions);
    case store::Removal::kExpired:
      return counters_.For(key).Add(Counter::kExpirations);
    case store::Removal::kDamaged:
      Log(LogLevel::kWarning, "dropped the damaged entry {}", FormatKey(key));
      return counters_.For(key).Add(Counter::kDamaged);
  }
}

absl::Status Cache::Maintain() {
  const absl::Status maintained = store_->Maintain();
  WriteLists();
  runs_->Maintain();
  return maintained.ok() ? activity_files_->SaveIfDue(store_->now()) : maintained;
}

v1::FlushResponse Cache::Flush(absl::Duration max_wait, absl::FunctionRef<bool()> is_wanted) {
  if (replicator_ == nullptr) return {};
  const absl::Time deadline = SteadyNow() + max_wait;
  WriteLists();
  return replicator_->Flush([&] { return SteadyNow() < deadline && is_wanted(); });
}

void Cache::Save() {
  WriteLists();
  for (const std::string& user : runs_->users()) runs_->Settle(user);
  if (const absl::Status status = activity_files_->Save(store_->now()); !status.ok()) {
    Log(LogLevel::kWarning, "the latest statistics are lost: {}", Message(status));
  }
}

void Cache::SetPolicy(Policy policy) {
  const absl::MutexLock lock(&policy_mu_);
  policy_ = std::make_shared<const Policy>(std::move(policy));
}

std::shared_ptr<const Policy> Cache::policy() const {
  const absl::ReaderMutexLock lock(&policy_mu_);
  return policy_;
}

Replicator* Cache::ReplicatorFor(const std::string& space) const {
  return replicator_ != nullptr && replicator_->Covers(space) ? replicator_.get() : nullptr;
}

std::string FormatKey(const v1::Key& key) {
  return Printable(fmt::format("{}/{}/{} (config hash '{}', {})", key.namespace_(), key.kind(),
                               key.name(), key.config_hash(),
                               key.has_rank() ? fmt::format("rank {}", key.rank()) : "shared"));
}

}  // namespace kerncache::cache
