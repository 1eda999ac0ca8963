// The part of Store that removes things: deletion, eviction, expiry and reclaiming.

#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"
#include "server/store/encoding.h"
#include "server/store/store.h"

namespace kerncache::store {
namespace {

constexpr absl::Duration kSaveUsesEvery = absl::Seconds(30);

}  // namespace

absl::StatusOr<bool> Store::Delete(const v1::Key& key) {
  const std::string row_key = EncodeKey(key);
  const absl::MutexLock lock(&write_mu_);
  if (!entries_.Find(row_key, now())) return false;
  KC_RETURN_IF_ERROR(Remove(row_key, Removal::kDeleted));
  return true;
}

// Once its checksum is removed from LiveRecords the entry is gone for good, even if deleting its
// rows has to wait.
absl::Status Store::Remove(const std::string& key, Removal why) {
  const std::optional<LiveRecords::Position> position = entries_.Erase(key);
  options_.on_removal(DecodeKey(key), why);
  absl::Status removed = position ? live_records_->Remove(*position) : absl::OkStatus();
  DeleteRows(key).IgnoreError();
  return removed;
}

absl::Status Store::DeleteRows(const std::string& key) {
  const Database::Change changes[] = {{Table::kEntries, key}, {Table::kUses, key}};
  absl::Status status = database_.Write(changes);
  if (!status.ok()) undeleted_.insert(key);
  return status;
}

std::vector<v1::Key> Store::DropDamaged(const std::vector<uint64_t>& ids) {
  std::vector<v1::Key> dropped;
  if (ids.empty()) return dropped;
  for (const uint64_t id : ids) chunks_.StopSharing(id);
  for (const std::string& key : entries_.Holding(ids)) {
    Remove(key, Removal::kDamaged).IgnoreError();
    dropped.push_back(DecodeKey(key));
  }
  return dropped;
}

absl::Status Store::MakeRoom(const std::string& space, Need need) {
  Budget limits = *budget();
  // A cache that is about to fill its disk stops growing, so that it can go on being written.
  if (disk_is_nearly_full_) {
    limits.max_size =
        std::min(limits.max_size, std::max(TotalUsed(usage()), Database::kSegmentSize));
  }
  while (true) {
    UsageMap used = usage();
    std::optional<Budget::Shortfall> shortfall;
    if (need.memory > 0 && TotalMemory(used) + need.memory > index_ceiling_) {
      shortfall = Budget{index_ceiling_}.ShortfallOf(InMemory(used), space, need.memory);
    }
    const bool lacks_memory = shortfall.has_value();
    if (!lacks_memory) shortfall = limits.ShortfallOf(std::move(used), space, need.bytes);
    if (!shortfall) return absl::OkStatus();

    std::optional<std::string> victim;
    for (const std::string& over_share : shortfall->evict_from) {
      if (!victim) victim = entries_.LeastValuable(over_share);
    }
    if (!victim && (need.bytes == 0 || shortfall->may_exceed_budget)) {
      if (!lacks_memory) return absl::OkStatus();
      need.memory = 0;
      continue;
    }
    if (!victim) victim = entries_.LeastValuable(space);
    if (!victim) {
      return absl::ResourceExhaustedError(
          fmt::format("no room in namespace {}: the {} is taken by pinned entries and transfers in "
                      "flight",
                      Quote(space), lacks_memory ? "index" : "space"));
    }
    KC_RETURN_IF_ERROR(Remove(*victim, Removal::kEvicted));
  }
}

void Store::ShareMemory() {
  const uint64_t indexes = TotalMemory(usage());
  index_ceiling_ = std::max(options_.index_size, std::min(index_ceiling_, indexes));
  const uint64_t rest = options_.memory_size - std::min(options_.memory_size, indexes);
  hot_records_.SetCapacity(rest / 4);
  hot_chunks_.SetCapacity(rest / 4 * 3);
}

absl::Status Store::Reclaim() {
  written_since_reclaim_ = 0;
  const bool may_write = CheckFreeSpace().ok();
  return reclaimer_.Reclaim(
      Database::kSegmentSize + (disk_is_nearly_full_ ? 0 : budget()->max_size / 4), may_write);
}

absl::Status Store::SaveUses() {
  uses_saved_ = now();
  // Hits go on meanwhile, and must not keep this from ending.
  for (size_t saved = 0; saved < live_records_->size();) {
    std::vector<Database::Change> changes;
    for (auto& [key, use] : entries_.TakeNewUses()) {
      changes.push_back({Table::kUses, std::move(key), EncodeUse(use)});
    }
    if (changes.empty()) break;
    KC_RETURN_IF_ERROR(database_.Write(changes));
    saved += changes.size();
  }
  return absl::OkStatus();
}

absl::Status Store::Sync() {
  KC_RETURN_IF_ERROR(database_.Sync());
  return live_records_->Sync();
}

absl::Status Store::Maintain() {
  const absl::Status disk = CheckFreeSpace();
  absl::Status repaired;
  bool is_time_to_save = false;
  {
    const absl::MutexLock lock(&write_mu_);
    ShareMemory();
    KC_RETURN_IF_ERROR(live_records_->RetryRemovals());
    if (disk.ok()) {
      repaired = SalvageIfDamaged().status();  // If it lacks space, the rest may free some.
      KC_RETURN_IF_ERROR(database_.Resume());
    }
    for (const auto& [space, unused] : usage()) KC_RETURN_IF_ERROR(MakeRoom(space, {}));
    is_time_to_save = disk.ok() && now() - uses_saved_ >= kSaveUsesEvery;
    if (is_time_to_save) KC_RETURN_IF_ERROR(SaveUses());
  }
  // The lock is released between steps, so that writers can go on.
  for (bool more = true; more;) {
    const absl::MutexLock lock(&write_mu_);
    const std::vector<std::string> expired = entries_.Expired(now());
    for (const std::string& key : expired) KC_RETURN_IF_ERROR(Remove(key, Removal::kExpired));
    more = !expired.empty() || !undeleted_.empty();
    if (undeleted_.empty()) continue;
    KC_RETURN_IF_ERROR(DeleteRows(undeleted_.extract(undeleted_.begin()).value()));
  }
  if (is_time_to_save) KC_RETURN_IF_ERROR(Sync());
  KC_RETURN_IF_ERROR(Reclaim());
  return disk.ok() ? repaired : disk;
}

}  // namespace kerncache::store
