#include "server/cache/activity/labels.h"

#include <algorithm>

#include "common/log.h"
#include "common/paths.h"
#include "common/sha256.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"

namespace kerncache::cache {
namespace {

constexpr size_t kMaxListBytes = 8 * kMiB;
// The cost that delays eviction the most, so that a list is evicted after the entries that it
// names.
constexpr absl::Duration kListCost = absl::Hours(3);

constexpr absl::Duration kKeepIndex = absl::Seconds(5);
constexpr size_t kMaxKeptIndexes = 4;

// name = label-digest "/" (node-digest "/" time-of-creation | "latest")
std::string NamePart(std::string_view text) { return Sha256Hex(text).substr(0, 16) + "/"; }

v1::Key ListKey(const std::string& space, const std::string& label,
                const std::string& end_of_name) {
  v1::Key key;
  key.set_namespace_(space);
  key.set_kind(kLabelKind);
  key.set_config_hash(label);
  key.set_name(NamePart(label) + end_of_name);
  return key;
}

}  // namespace

Labels::Labels(store::Store* store, std::function<void(const v1::Key&)> on_write)
    : store_(*store),
      on_write_(std::move(on_write)),
      node_(NamePart(HostName() + store->directory().path().string())) {}

void Labels::Add(const std::string& space, const std::string& label, const v1::Key& key) {
  std::string row_key = store::EncodeKey(key);
  const absl::MutexLock lock(&mu_);
  pending_[{space, label}].insert(std::move(row_key));
}

void Labels::Flush() {
  const absl::MutexLock writing(&writing_mu_);
  std::map<LabelId, std::set<std::string>> pending;
  {
    const absl::MutexLock lock(&mu_);
    pending.swap(pending_);
    std::erase_if(indexes_, [](auto& each) { return SteadyNow() - each.second.used > kKeepIndex; });
  }
  for (auto& [label_id, keys] : pending) {
    if (const absl::Status status = Extend(label_id, std::move(keys)); !status.ok()) {
      Log(LogLevel::kWarning, "cannot label entries as {}: {}", Quote(label_id.second),
          Message(status));
    }
  }
}

absl::Status Labels::Extend(const LabelId& label_id, std::set<std::string> keys) {
  const auto& [space, label] = label_id;
  const std::string own = NamePart(label) + node_;
  KC_ASSIGN_OR_RETURN(const store::Store::Page page,
                      store_.Scan(store::KeyPrefix(space, kLabelKind, own), "", 1));
  v1::Key key;
  if (page.entries.empty()) {
    // The bucket may still have a list that this node has dropped, which a new one must not
    // replace.
    key = ListKey(space, label, node_ + std::to_string(absl::ToUnixNanos(store_.now())));
  } else {
    key = page.entries.front().key();
    KC_RETURN_IF_ERROR(store_.Read(key).status());  // Counts as a use, which delays eviction.
  }

  KC_ASSIGN_OR_RETURN(LabelList list, Read(key));
  for (const std::string& known : list.keys()) keys.erase(known);
  if (keys.empty()) return absl::OkStatus();
  list.mutable_keys()->Add(keys.begin(), keys.end());
  int oldest_kept = list.keys_size();
  for (size_t bytes = 0; oldest_kept > 0 && bytes < kMaxListBytes;) {
    bytes += list.keys(--oldest_kept).size();
  }
  list.mutable_keys()->DeleteSubrange(0, oldest_kept);
  return Write(key, list);
}

v1::Key Labels::ListOfLatestRun(const std::string& space, const std::string& label) {
  return ListKey(space, label, "latest");
}

absl::Status Labels::Write(const v1::Key& key, const LabelList& list) {
  const std::string bytes = list.SerializeAsString();
  v1::PutHeader header;
  *header.mutable_key() = key;
  header.add_files()->set_size(bytes.size());
  *header.mutable_cost() = ToProto(kListCost);
  KC_ASSIGN_OR_RETURN(store::Upload upload, store_.BeginUpload(header, "daemon:labels"));
  KC_RETURN_IF_ERROR(upload.Append(bytes));
  KC_RETURN_IF_ERROR(std::move(upload).Commit().status());
  NoteChange(key);
  on_write_(key);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<v1::Entry>> Labels::Lists(const std::string& space,
                                                     const std::string& label) {
  constexpr size_t kPageSize = 1000;
  const std::string prefix =
      store::KeyPrefix(space, kLabelKind, label.empty() ? "" : NamePart(label));
  std::vector<v1::Entry> lists;
  store::Store::Page page;
  do {
    KC_ASSIGN_OR_RETURN(page, store_.Scan(prefix, page.cursor, kPageSize));
    std::ranges::move(page.entries, std::back_inserter(lists));
  } while (!page.cursor.empty());
  return lists;
}

absl::StatusOr<LabelList> Labels::Read(const v1::Key& list) {
  KC_ASSIGN_OR_RETURN(std::optional<store::Reader> reader, store_.Peek(list));
  std::string bytes;
  while (reader && !reader->done()) {
    const absl::StatusOr<store::Bytes> piece = reader->Next();
    if (absl::IsDataLoss(piece.status())) return LabelList();
    KC_RETURN_IF_ERROR(piece.status());
    bytes += **piece;
  }
  LabelList keys;
  return keys.ParseFromString(bytes) ? keys : LabelList();
}

absl::StatusOr<std::shared_ptr<const LabelIndex>> Labels::Index(const std::string& space,
                                                                LabelIndex::KeyFilter needed) {
  const uint64_t changes = changes_;
  {
    const absl::MutexLock lock(&mu_);
    std::erase_if(indexes_, [&](auto& each) { return each.second.changes < changes; });
    if (const auto kept = indexes_.find(space); kept != indexes_.end()) {
      kept->second.used = SteadyNow();
      return kept->second.index;
    }
  }
  const auto index = std::make_shared<LabelIndex>();
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Entry> lists, Lists(space));
  for (const v1::Entry& list : lists) {
    KC_ASSIGN_OR_RETURN(const LabelList keys, Read(list.key()));
    index->Add(list.key().config_hash(), keys, needed);
  }
  const absl::MutexLock lock(&mu_);
  if (index->is_complete() && !lists.empty() && indexes_.size() < kMaxKeptIndexes) {
    indexes_[space] = {index, changes, SteadyNow()};
  }
  return index;
}

absl::Status Labels::DropEmpty(const std::string& space) {
  const absl::MutexLock writing(&writing_mu_);
  const auto is_here = [&](const std::string& key) {
    return store_.ChecksumOf(store::DecodeKey(key)).has_value();
  };
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Entry> lists, Lists(space));
  for (const v1::Entry& list : lists) {
    KC_ASSIGN_OR_RETURN(const LabelList keys, Read(list.key()));
    if (std::ranges::any_of(keys.keys(), is_here)) continue;
    KC_RETURN_IF_ERROR(store_.Delete(list.key()).status());
  }
  return absl::OkStatus();
}

}  // namespace kerncache::cache
