// The part of Store that deals with its files as a whole: loading them, and salvaging them.

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/log.h"
#include "common/status.h"
#include "server/store/encoding.h"
#include "server/store/store.h"

namespace kerncache::store {

absl::Status Store::Load() {
  const absl::MutexLock lock(&write_mu_);
  KC_ASSIGN_OR_RETURN(live_records_,
                      LiveRecords::Open(database_.options().disk, directory_.live_records_path()));

  // Opening for writes makes RocksDB delete the files that it has lost track of. So that comes only
  // once the database is known to be whole.
  std::vector<bool> has_record;
  absl::Status damage = options_.repair ? absl::DataLossError("a repair was asked for")
                                        : database_.Open(Database::Access::kRead);
  if (damage.ok()) damage = LoadRecords(has_record);
  if (damage.ok()) damage = CheckComplete(has_record);
  if (damage.ok()) {
    damage = database_.Open(Database::Access::kWrite);
    // On a full disk it serves what it has, until Maintain can open it for writes.
    if (absl::IsResourceExhausted(damage)) damage = database_.Open(Database::Access::kRead);
  }

  std::optional<Salvaged> salvaged;
  size_t lost = 0;
  if (absl::IsDataLoss(damage)) {
    if (!live_records_) {
      KC_ASSIGN_OR_RETURN(lost, RebuildLiveRecords());
    }
    if (options_.repair) database_.NoteDamage(kAllChunks);
    KC_ASSIGN_OR_RETURN(salvaged, ReplaceDatabase());
    entries_.Clear();
    undeleted_.clear();
    KC_RETURN_IF_ERROR(LoadRecords(has_record));
  } else {
    KC_RETURN_IF_ERROR(damage);
  }
  chunks_.SkipTo(database_.NextChunkId());
  lost += live_records_->RemoveAllBut(has_record);
  if (salvaged) {
    KC_ASSIGN_OR_RETURN(const std::vector<v1::Key> chunkless, DropChunkless(salvaged->linked));
    LogSalvage(damage, lost + chunkless.size());
  }

  // Uses only guide eviction. Damage among them is left to Maintain.
  const absl::Status uses = database_.ScanAll(Table::kUses, [&](auto key, auto row) {
    write_mu_.AssertHeld();
    if (!entries_.RestoreUse(key, DecodeUse(row))) undeleted_.emplace(key);
  });
  if (!absl::IsDataLoss(uses)) KC_RETURN_IF_ERROR(uses);
  index_ceiling_ = TotalMemory(usage());
  ShareMemory();
  directory_.RestoreBallast();
  return absl::OkStatus();
}

absl::Status Store::LoadRecords(std::vector<bool>& has_record) {
  // Format 1 has no file of live records. If its database is undamaged, every record counts as
  // live.
  const bool has_list = live_records_.has_value();
  const LiveRecords::Positions positions =
      has_list ? live_records_->positions() : LiveRecords::Positions();
  std::vector<uint64_t> checksums;
  has_record.assign(has_list ? live_records_->size() : 0, false);

  KC_RETURN_IF_ERROR(database_.ScanAll(Table::kEntries, [&](auto key, auto row) {
    write_mu_.AssertHeld();
    alignas(std::max_align_t) char scratch[4096];
    google::protobuf::Arena arena(scratch, sizeof(scratch));
    Record* record = Record::default_instance().New(&arena);
    const auto listed = positions.find(DecodeNumber(row));
    if ((has_list && listed == positions.end()) || !ParseRecord(key, row, *record).ok()) {
      undeleted_.emplace(key);
      return;
    }
    const LiveRecords::Position position = has_list ? listed->second : checksums.size();
    if (!has_list) {
      checksums.push_back(record->entry().checksum());
      has_record.emplace_back();
    }
    has_record[position] = true;
    ChunkHold hold;
    for (const Piece& piece : record->pieces()) {
      if (piece.chunk_id() != 0) chunks_.Hold(NamespaceOf(key), piece, hold);
    }
    entries_.Insert(key, record->entry(), row.size(), position, std::move(hold));
  }));
  if (has_list) return absl::OkStatus();
  KC_ASSIGN_OR_RETURN(
      live_records_,
      LiveRecords::Create(database_.options().disk, directory_.live_records_path(), checksums));
  return absl::OkStatus();
}

// Damage can pass for the end of a log or of the MANIFEST, and RocksDB then opens an earlier state.
absl::Status Store::CheckComplete(const std::vector<bool>& has_record) {
  // A crash in the middle of a put leaves one listed checksum without a record.
  const size_t missing = live_records_->in_use() - std::ranges::count(has_record, true);
  if (missing > 1) return absl::DataLossError(fmt::format("{} records are missing", missing));
  KC_ASSIGN_OR_RETURN(const std::vector<uint64_t> chunks, MissingChunks(database_.Segments()));
  if (chunks.empty()) return absl::OkStatus();
  return absl::DataLossError(fmt::format("{} chunks are missing", chunks.size()));
}

absl::StatusOr<size_t> Store::RebuildLiveRecords() {
  KC_ASSIGN_OR_RETURN(const InferredRecords inferred, InferLiveRecords(database_.options()));
  if (inferred.gaps > 0) {
    Log(LogLevel::kWarning,
        "the database has no roster, so the entries in its {} damaged stretches cannot be counted",
        inferred.gaps);
  }
  KC_ASSIGN_OR_RETURN(live_records_,
                      LiveRecords::Create(database_.options().disk, directory_.live_records_path(),
                                          inferred.current));
  return inferred.doubtful;
}

absl::StatusOr<std::vector<uint64_t>> Store::MissingChunks(const std::vector<Segment>& whole) {
  std::vector<uint64_t> missing;
  for (const uint64_t id : chunks_.LiveIds([&](uint64_t id) { return !Covers(whole, id); })) {
    KC_ASSIGN_OR_RETURN(const auto chunk, database_.Get(Table::kChunks, EncodeNumber(id)));
    if (!chunk) missing.push_back(id);
  }
  return missing;
}

absl::StatusOr<std::vector<v1::Key>> Store::DropChunkless(const std::vector<Segment>& whole) {
  KC_ASSIGN_OR_RETURN(const std::vector<uint64_t> missing, MissingChunks(whole));
  return DropDamaged(missing);
}

absl::StatusOr<Salvaged> Store::ReplaceDatabase() {
  const std::vector<Segment> suspects = database_.suspects();
  // A salvage that ran out of space must not leave the disk full.
  const absl::Cleanup remove_salvage = [this] {
    std::error_code ignored;
    std::filesystem::remove_all(directory_.salvage_path(), ignored);
  };
  Salvaged salvaged;
  KC_RETURN_IF_ERROR(database_.Replace([&]() -> absl::Status {
    write_mu_.AssertHeld();
    KC_ASSIGN_OR_RETURN(salvaged, Salvage(database_.options(), directory_.salvage_path(),
                                          live_records_->positions(), suspects));
    return directory_.InstallSalvaged();
  }));
  return salvaged;
}

absl::StatusOr<std::vector<v1::Key>> Store::SalvageIfDamaged() {
  const absl::Status damage = database_.damage();
  if (damage.ok()) return std::vector<v1::Key>();
  KC_RETURN_IF_ERROR(WithContext(CheckFreeSpace(), "cannot salvage the database"));
  // Reads from disk wait meanwhile, so a salvage that keeps failing must leave them most of the
  // time.
  const absl::Time start = now();
  if (start < next_salvage_) return damage;
  const absl::StatusOr<Salvaged> salvaged = ReplaceDatabase();
  if (!salvaged.ok()) {
    next_salvage_ = now() + 4 * (now() - start);
    return WithContext(salvaged.status(), "cannot salvage the database");
  }
  chunks_.SkipTo(database_.NextChunkId());

  std::vector<bool> found(live_records_->size());
  for (const LiveRecords::Position position : salvaged->found) found[position] = true;
  std::vector<v1::Key> dropped;
  for (const std::string& key : entries_.KeysOutside(found)) {
    Remove(key, Removal::kDamaged).IgnoreError();
    dropped.push_back(DecodeKey(key));
  }
  KC_ASSIGN_OR_RETURN(const std::vector<v1::Key> chunkless, DropChunkless(salvaged->linked));
  dropped.insert(dropped.end(), chunkless.begin(), chunkless.end());
  LogSalvage(damage, dropped.size());
  return dropped;
}

void Store::LogSalvage(const absl::Status& cause, size_t lost) {
  ++salvages_;
  Log(options_.repair ? LogLevel::kInfo : LogLevel::kWarning,
      "rebuilt the database ({}): saved {} entries, and found {} beyond saving", Message(cause),
      live_records_->in_use(), lost);
}

absl::StatusOr<std::vector<v1::Key>> Store::VerifyRecords() {
  for (const Table table : kRowTables) {
    const absl::Status status = database_.Scan(table, "", [](auto, auto) { return true; });
    if (!absl::IsDataLoss(status)) KC_RETURN_IF_ERROR(status);
  }
  const absl::MutexLock lock(&write_mu_);
  return SalvageIfDamaged();
}

}  // namespace kerncache::store
