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
  KC_ASSIGN_OR_RETURN(roster_, Roster::Open(database_.options().disk, directory_.roster_path()));

  // Opening for writes makes RocksDB delete the files that it has lost track of. So that comes only
  // once the database is known to be whole.
  std::vector<bool> claimed;
  absl::Status damage = options_.repair ? absl::DataLossError("a repair was asked for")
                                        : database_.Open(Database::Access::kRead);
  if (damage.ok()) damage = LoadRecords(claimed);
  if (damage.ok()) damage = CheckComplete(claimed);
  if (damage.ok()) damage = database_.Open(Database::Access::kWrite);

  std::optional<Salvaged> salvaged;
  size_t lost = 0;
  if (absl::IsDataLoss(damage)) {
    if (!roster_) {
      KC_ASSIGN_OR_RETURN(lost, SurveyForRoster());
    }
    if (options_.repair) database_.NoteDamage(kAllChunks);
    KC_ASSIGN_OR_RETURN(salvaged, ReplaceDatabase());
    entries_.Clear();
    undeleted_.clear();
    KC_RETURN_IF_ERROR(LoadRecords(claimed));
  } else {
    KC_RETURN_IF_ERROR(damage);
  }
  chunks_.SkipTo(database_.NextChunkId());
  lost += roster_->StrikeAllBut(claimed);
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

absl::Status Store::LoadRecords(std::vector<bool>& claimed) {
  // Format 1 had no roster. A database that is whole is then taken at its word.
  const bool has_roster = roster_.has_value();
  const Roster::Places places = has_roster ? roster_->places() : Roster::Places();
  std::vector<uint64_t> checksums;
  claimed.assign(has_roster ? roster_->size() : 0, false);

  KC_RETURN_IF_ERROR(database_.ScanAll(Table::kEntries, [&](auto key, auto row) {
    write_mu_.AssertHeld();
    alignas(std::max_align_t) char scratch[4096];
    google::protobuf::Arena arena(scratch, sizeof(scratch));
    Record* record = Record::default_instance().New(&arena);
    const auto listed = places.find(DecodeNumber(row));
    if ((has_roster && listed == places.end()) || !ParseRecord(key, row, *record).ok()) {
      undeleted_.emplace(key);
      return;
    }
    const Roster::Place place = has_roster ? listed->second : checksums.size();
    if (!has_roster) {
      checksums.push_back(record->entry().checksum());
      claimed.emplace_back();
    }
    claimed[place] = true;
    ChunkHold hold;
    for (const Piece& piece : record->pieces()) {
      if (piece.chunk_id() != 0) chunks_.Hold(NamespaceOf(key), piece, hold);
    }
    entries_.Insert(key, record->entry(), row.size(), place, std::move(hold));
  }));
  if (has_roster) return absl::OkStatus();
  KC_ASSIGN_OR_RETURN(
      roster_, Roster::Create(database_.options().disk, directory_.roster_path(), checksums));
  return absl::OkStatus();
}

// Damage can pass for the end of a log or of the MANIFEST, and RocksDB then opens an earlier state.
absl::Status Store::CheckComplete(const std::vector<bool>& claimed) {
  // A crash in the middle of a put leaves one place without a record.
  const size_t missing = roster_->in_use() - std::ranges::count(claimed, true);
  if (missing > 1) return absl::DataLossError(fmt::format("{} records are missing", missing));
  KC_ASSIGN_OR_RETURN(const std::vector<uint64_t> chunks, MissingChunks(database_.Segments()));
  if (chunks.empty()) return absl::OkStatus();
  return absl::DataLossError(fmt::format("{} chunks are missing", chunks.size()));
}

absl::StatusOr<size_t> Store::SurveyForRoster() {
  KC_ASSIGN_OR_RETURN(const Survey survey, SurveyRecords(database_.options()));
  if (survey.gaps > 0) {
    Log(LogLevel::kWarning,
        "the database has no roster, so the entries in its {} damaged stretches cannot be counted",
        survey.gaps);
  }
  KC_ASSIGN_OR_RETURN(
      roster_, Roster::Create(database_.options().disk, directory_.roster_path(), survey.current));
  return survey.doubtful;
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
  const absl::Cleanup remove_draft = [this] {
    std::error_code ignored;
    std::filesystem::remove_all(directory_.draft_path(), ignored);
  };
  Salvaged salvaged;
  KC_RETURN_IF_ERROR(database_.Replace([&]() -> absl::Status {
    write_mu_.AssertHeld();
    KC_ASSIGN_OR_RETURN(salvaged, Salvage(database_.options(), directory_.draft_path(),
                                          roster_->places(), suspects));
    return directory_.AdoptDraft();
  }));
  return salvaged;
}

absl::StatusOr<std::vector<v1::Key>> Store::Mend() {
  const absl::Status damage = database_.damage();
  if (damage.ok()) return std::vector<v1::Key>();
  KC_RETURN_IF_ERROR(WithContext(CheckFreeSpace(), "cannot mend the database"));
  // Reads from disk wait meanwhile, so a salvage that keeps failing must leave them most of the
  // time.
  const absl::Time start = now();
  if (start < next_mend_) return damage;
  const absl::StatusOr<Salvaged> salvaged = ReplaceDatabase();
  if (!salvaged.ok()) {
    next_mend_ = now() + 4 * (now() - start);
    return WithContext(salvaged.status(), "cannot mend the database");
  }
  chunks_.SkipTo(database_.NextChunkId());

  std::vector<bool> found(roster_->size());
  for (const Roster::Place place : salvaged->found) found[place] = true;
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
      roster_->in_use(), lost);
}

absl::StatusOr<std::vector<v1::Key>> Store::VerifyRecords() {
  for (const Table table : kRowTables) {
    const absl::Status status = database_.Scan(table, "", [](auto, auto) { return true; });
    if (!absl::IsDataLoss(status)) KC_RETURN_IF_ERROR(status);
  }
  const absl::MutexLock lock(&write_mu_);
  return Mend();
}

}  // namespace kerncache::store
