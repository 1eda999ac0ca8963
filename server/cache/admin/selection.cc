#include "server/cache/admin/selection.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "common/run.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/cache/requests.h"

namespace kerncache::cache {
namespace {

constexpr size_t kScanStep = 1000;
constexpr uint64_t kPageMemory = 4 * kMiB;

std::vector<std::string> LocalNamespaces(Cache& cache) {
  std::vector<std::string> spaces;
  for (const auto& [space, usage] : cache.store().usage()) spaces.push_back(space);
  return spaces;
}

// Visits the keys of each list in `space` that has `label`, or any label if that is empty.
absl::Status ForEachListed(
    Cache& cache, const std::string& space, const std::string& label,
    absl::FunctionRef<void(const std::string& label, const std::string& key)> visit) {
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Entry> lists, cache.labels().Lists(space, label));
  for (const v1::Entry& list : lists) {
    KC_ASSIGN_OR_RETURN(const LabelList keys, cache.labels().Read(list.key()));
    for (const std::string& key : keys.keys()) visit(list.key().config_hash(), key);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Selection> Selection::Local(Cache& cache, const Caller& caller, Purpose purpose,
                                           const v1::Filter& filter) {
  cache.labels().Flush();
  Selection selection(&cache, &caller, &filter);
  KC_RETURN_IF_ERROR(selection.ChooseNamespaces(caller, purpose, LocalNamespaces(cache)));
  KC_RETURN_IF_ERROR(selection.FindLabelled(caller, purpose));
  return selection;
}

absl::StatusOr<Selection> Selection::Remote(Cache& cache, const Caller& caller, Purpose purpose,
                                            const v1::Filter& filter, Checkpoint checkpoint) {
  const Replicator* tier = cache.replicator();
  if (tier == nullptr) return absl::FailedPreconditionError("the daemon runs without --remote");
  cache.labels().Flush();
  Selection selection(&cache, &caller, &filter);
  KC_RETURN_IF_ERROR(selection.ChooseNamespaces(caller, purpose, tier->namespaces(caller)));
  for (const std::string& space : selection.spaces_) {
    if (tier->Covers(space)) continue;
    return absl::FailedPreconditionError(
        fmt::format("namespace {} is not kept in the bucket", Quote(space)));
  }
  KC_RETURN_IF_ERROR(selection.FetchLists(purpose, checkpoint));
  KC_RETURN_IF_ERROR(selection.FindLabelled(caller, purpose));
  return selection;
}

absl::Status Selection::ChooseNamespaces(const Caller& caller, Purpose purpose,
                                         std::vector<std::string> existing) {
  KC_RETURN_IF_ERROR(CheckRequest(*filter_));
  memory_ = cache_->admission().OpenBuffers(caller.name);
  KC_RETURN_IF_ERROR(AwaitBuffers(memory_, kPageMemory, [] { return false; }));
  const std::shared_ptr<const Policy> policy = cache_->policy();
  // Whoever may delete an entry may also keep it.
  const Right right = purpose == Purpose::kRead ? Right::kRead : Right::kDelete;
  if (!filter_->namespace_().empty()) {
    spaces_ = {filter_->namespace_()};
    return policy->Check(caller, right, filter_->namespace_());
  }
  std::erase_if(existing, [&](auto& space) { return !policy->Allows(caller, right, space); });
  spaces_ = purpose == Purpose::kRead ? std::move(existing) : std::vector{policy->HomeOf(caller)};
  return absl::OkStatus();
}

absl::Status Selection::ChargeMemory(uint64_t bytes) const {
  if (memory_.TryResize(memory_.size() + bytes, kOpenLimit)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      "this takes more than the user's share of the daemon's memory (memory_size): select less");
}

absl::Status Selection::FetchLists(Purpose purpose, Checkpoint checkpoint) {
  if (filter_->label().empty()) return absl::OkStatus();
  // A removal spares entries that have another label, so it needs the lists of all labels.
  const auto label = purpose == Purpose::kRemove ? std::nullopt : std::optional(filter_->label());
  for (const std::string& space : spaces_) {
    KC_RETURN_IF_ERROR(cache_->replicator()->List(space, label, [&](const v1::Entry& entry) {
      return entry.key().kind() == kLabelKind
                 ? AwaitFetch(*cache_->replicator(), entry.key(), checkpoint)
                 : checkpoint();
    }));
  }
  return absl::OkStatus();
}

absl::Status Selection::FindLabelled(const Caller& caller, Purpose purpose) {
  const std::string& wanted = filter_->label();
  if (wanted.empty()) return absl::OkStatus();
  const std::shared_ptr<const Policy> policy = cache_->policy();
  const std::vector<std::string> spaces = LocalNamespaces(*cache_);
  const PerUserSemaphore::Slot slot = cache_->admission().scans().Acquire(caller.name);
  labelled_.emplace();
  for (const std::string& space : spaces) {
    if (!policy->Allows(caller, Right::kRead, space)) continue;
    uint64_t bytes = 0;
    KC_RETURN_IF_ERROR(ForEachListed(*cache_, space, wanted, [&](auto&, auto& key) {
      if (labelled_->insert(key).second) bytes += key.size() + 80;
    }));
    KC_RETURN_IF_ERROR(ChargeMemory(bytes));
  }
  if (purpose != Purpose::kRemove) return absl::OkStatus();
  for (const std::string& space : spaces) {
    // Another user's private label is another label, whatever its name.
    const bool is_visible = policy->Allows(caller, Right::kRead, space);
    KC_RETURN_IF_ERROR(ForEachListed(*cache_, space, "", [&](auto& label, auto& key) {
      if (label != wanted || !is_visible) labelled_->erase(key);
    }));
  }
  return absl::OkStatus();
}

bool Selection::Matches(const v1::Entry& entry) const {
  const v1::Filter& filter = *filter_;
  const v1::Key& key = entry.key();
  return key.kind() != kLabelKind &&
         (!filter.has_config_hash() || key.config_hash() == filter.config_hash()) &&
         (!filter.has_rank() || (key.has_rank() && key.rank() == filter.rank())) &&
         (!filter.shared() || !key.has_rank()) &&
         (filter.kind().empty() || key.kind() == filter.kind()) &&
         key.name().starts_with(filter.name_prefix()) &&
         (!filter.has_unused_for() ||
          now_ - FromProto(entry.use_time()) >= FromProto(filter.unused_for())) &&
         (!labelled_ || labelled_->contains(store::EncodeKey(key)));
}

bool Selection::TakesAllAsOldAs(const v1::Entry& entry) const {
  v1::Filter rest = *filter_;
  rest.clear_namespace_();
  rest.clear_unused_for();
  return rest.ByteSizeLong() == 0 &&
         (!filter_->has_unused_for() ||
          now_ - FromProto(entry.use_time()) >= FromProto(filter_->unused_for()));
}

absl::Status Selection::Walk(const std::string& cursor, size_t step, Visitor visit) const {
  for (const std::string& space : spaces_) {
    const std::string prefix = store::KeyPrefix(space, filter_->kind(), filter_->name_prefix());
    store::Store::Page page{.cursor = cursor};
    do {
      {
        const PerUserSemaphore::Slot slot = cache_->admission().scans().Acquire(caller_->name);
        KC_ASSIGN_OR_RETURN(page, cache_->store().Scan(prefix, page.cursor, step));
      }
      for (const v1::Entry& entry : page.entries) KC_RETURN_IF_ERROR(visit(entry));
    } while (!page.cursor.empty());
  }
  return absl::OkStatus();
}

absl::Status Selection::ForEachLocal(Visitor visit) const {
  return Walk("", kScanStep, [&](const v1::Entry& entry) {
    return Matches(entry) ? visit(entry) : absl::OkStatus();
  });
}

absl::Status Selection::ForEachRemote(Visitor visit, Checkpoint checkpoint) const {
  for (const std::string& space : spaces_) {
    // The bucket can list one config hash without the others, and a label has only a few.
    std::set<std::optional<std::string>> configs;
    if (filter_->has_config_hash()) {
      configs.emplace(filter_->config_hash());
    } else if (labelled_) {
      for (const std::string& key : *labelled_) {
        if (store::NamespaceOf(key) == space) configs.emplace(store::DecodeKey(key).config_hash());
      }
    } else {
      configs.emplace(std::nullopt);
    }
    for (const std::optional<std::string>& config : configs) {
      KC_RETURN_IF_ERROR(cache_->replicator()->List(space, config, [&](const v1::Entry& entry) {
        if (entry.key().kind() == kLabelKind || Matches(entry)) KC_RETURN_IF_ERROR(visit(entry));
        return checkpoint();
      }));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Selection::LabelsByKey> Selection::ReadLabels() const {
  const PerUserSemaphore::Slot slot = cache_->admission().scans().Acquire(caller_->name);
  LabelsByKey labels;
  absl::flat_hash_map<std::string, size_t> indices;
  for (const std::string& space : LocalNamespaces(*cache_)) {
    if (!cache_->policy()->Allows(*caller_, Right::kRead, space)) continue;
    const size_t before = labels.pairs.size();
    KC_RETURN_IF_ERROR(ForEachListed(*cache_, space, "", [&](auto& label, auto& key) {
      const auto [index, is_new] = indices.try_emplace(label, labels.names.size());
      if (is_new) labels.names.push_back(label);
      labels.pairs.emplace_back(absl::HashOf(key), index->second);
    }));
    KC_RETURN_IF_ERROR(ChargeMemory((labels.pairs.size() - before) * sizeof(labels.pairs[0])));
  }
  std::ranges::sort(labels.pairs);
  labels.pairs.erase(std::unique(labels.pairs.begin(), labels.pairs.end()), labels.pairs.end());
  return labels;
}

absl::StatusOr<std::vector<v1::Entry>> Selection::WholeLabelLists() const {
  v1::Filter rest = *filter_;
  rest.clear_namespace_();
  rest.clear_label();
  std::vector<v1::Entry> all;
  if (!labelled_ || rest.ByteSizeLong() > 0) return all;
  for (const std::string& space : spaces_) {
    KC_ASSIGN_OR_RETURN(const auto lists, cache_->labels().Lists(space, filter_->label()));
    all.insert(all.end(), lists.begin(), lists.end());
  }
  return all;
}

absl::Status FillLabels(Cache& cache, const Caller& caller, const std::string& first,
                        google::protobuf::RepeatedPtrField<v1::Entry>& entries) {
  // With a page of entries, this stays within a gRPC message.
  size_t room = kMiB;
  absl::flat_hash_map<std::string, v1::Entry*> by_key;
  for (v1::Entry& entry : entries) {
    if (!first.empty()) entry.add_labels(first);
    by_key[store::EncodeKey(entry.key())] = &entry;
  }
  if (by_key.empty()) return absl::OkStatus();
  const PerUserSemaphore::Slot slot = cache.admission().scans().Acquire(caller.name);
  for (const std::string& space : LocalNamespaces(cache)) {
    if (!cache.policy()->Allows(caller, Right::kRead, space)) continue;
    KC_ASSIGN_OR_RETURN(
        const std::shared_ptr<const LabelIndex> index,
        cache.labels().Index(space, [&](auto& key) { return by_key.contains(key); }));
    for (const auto& [key, entry] : by_key) {
      for (const std::string_view label : index->LabelsOf(key)) {
        if (entry->labels_size() == kMaxLabelsPerEntry || room < label.size()) break;
        if (std::ranges::count(entry->labels(), label) > 0) continue;
        room -= label.size();
        entry->add_labels(std::string(label));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status AwaitFetch(Replicator& replicator, const v1::Key& key,
                        Selection::Checkpoint checkpoint) {
  while (!replicator.Fetch(key, absl::Seconds(1))) KC_RETURN_IF_ERROR(checkpoint());
  return absl::OkStatus();
}

}  // namespace kerncache::cache
