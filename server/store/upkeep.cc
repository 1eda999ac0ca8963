// The part of Store that removes things: deletion, eviction, expiry, damage and reclaiming.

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

absl::Status Store::Remove(const std::string& key, Removal why) {
  entries_.Erase(key);
  options_.on_removal(DecodeKey(key), why);
  return DeleteRows(key);
}

absl::Status Store::DeleteRows(const std::string& key) {
  const Database::Change changes[] = {{Table::kEntries, key}, {Table::kUses, key}};
  absl::Status status = database_->Write(changes);
  if (!status.ok()) undeleted_.insert(key);
  return status;
}

void Store::DropDamaged(uint64_t first_id, uint64_t last_id) {
  chunks_.Distrust(first_id, last_id);
  for (const std::string& key : entries_.Holding(first_id, last_id)) {
    Remove(key, Removal::kDamaged).IgnoreError();
  }
}

absl::StatusOr<std::vector<v1::Key>> Store::VerifyRecords() {
  for (const Table table : kRowTables) {
    const absl::Status status = database_->Scan(table, "", [](auto, auto) { return true; });
    if (!absl::IsDataLoss(status)) KC_RETURN_IF_ERROR(status);
  }
  return MendTables();
}

absl::StatusOr<std::vector<v1::Key>> Store::MendTables() {
  const absl::MutexLock lock(&write_mu_);
  std::vector<v1::Key> dropped;
  for (const Table table : database_->DamagedTables()) {
    KC_RETURN_IF_ERROR(WithContext(directory_.CheckFreeSpace(), "cannot mend a damaged table"));
    KC_ASSIGN_OR_RETURN(const std::vector<std::string> lost,
                        database_->Rebuild(table, entries_.Keys()));
    Log(LogLevel::kWarning, "rebuilt a damaged table of the database");
    if (table != Table::kEntries) continue;
    for (const std::string& key : lost) {
      Remove(key, Removal::kDamaged).IgnoreError();
      dropped.push_back(DecodeKey(key));
    }
  }
  return dropped;
}

absl::Status Store::MakeRoom(const std::string& space, uint64_t bytes) {
  Budget limits = *budget();
  // A cache that is about to fill its disk stops growing, so that it can go on being written.
  if (directory_.IsNearlyFull()) {
    limits.max_size =
        std::min(limits.max_size, std::max(TotalUsed(usage()), Database::kSegmentSize));
  }
  while (true) {
    const std::optional<Budget::Shortfall> shortfall = limits.ShortfallOf(usage(), space, bytes);
    if (!shortfall) return absl::OkStatus();
    std::optional<std::string> victim;
    for (const std::string& debtor : shortfall->debtors) {
      if (!victim) victim = entries_.LeastValuable(debtor);
    }
    if (!victim && (bytes == 0 || shortfall->may_overdraw)) return absl::OkStatus();
    if (!victim) victim = entries_.LeastValuable(space);
    if (!victim) {
      return absl::ResourceExhaustedError(fmt::format(
          "no room in namespace {}: the space is taken by pinned entries and transfers in flight",
          Quote(space)));
    }
    KC_RETURN_IF_ERROR(Remove(*victim, Removal::kEvicted));
  }
}

absl::Status Store::Reclaim() {
  written_since_reclaim_ = 0;
  const uint64_t tolerated =
      Database::kSegmentSize + (directory_.IsNearlyFull() ? 0 : budget()->max_size / 4);
  KC_ASSIGN_OR_RETURN(const std::vector<Segment> damaged,
                      reclaimer_.Reclaim(tolerated, directory_.CheckFreeSpace().ok()));
  for (const Segment& segment : damaged) {
    const absl::MutexLock lock(&write_mu_);
    DropDamaged(segment.first_id, segment.last_id);
  }
  return absl::OkStatus();
}

absl::Status Store::SaveUses() {
  uses_saved_ = now();
  std::vector<Database::Change> changes;
  for (auto& [key, use] : entries_.TakeNewUses()) {
    changes.push_back({Table::kUses, std::move(key), EncodeUse(use)});
  }
  return changes.empty() ? absl::OkStatus() : database_->Write(changes);
}

absl::Status Store::Maintain() {
  const absl::Status disk = directory_.CheckFreeSpace();
  if (disk.ok()) {
    KC_RETURN_IF_ERROR(database_->Resume());
    KC_RETURN_IF_ERROR(MendTables().status());
  }
  {
    const absl::MutexLock lock(&write_mu_);
    while (!undeleted_.empty()) {
      KC_RETURN_IF_ERROR(DeleteRows(undeleted_.extract(undeleted_.begin()).value()));
    }
    for (const std::string& key : entries_.Expired(now())) {
      KC_RETURN_IF_ERROR(Remove(key, Removal::kExpired));
    }
    for (const auto& [space, unused] : usage()) KC_RETURN_IF_ERROR(MakeRoom(space, 0));
    if (disk.ok() && now() - uses_saved_ >= kSaveUsesEvery) KC_RETURN_IF_ERROR(SaveUses());
  }
  KC_RETURN_IF_ERROR(Reclaim());
  return disk;
}

}  // namespace kerncache::store
