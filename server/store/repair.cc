#include "server/store/repair.h"

#include "absl/cleanup/cleanup.h"
#include "common/log.h"
#include "common/status.h"
#include "server/store/encoding.h"
#include "server/store/salvage.h"

namespace kerncache::store {
namespace {

namespace fs = std::filesystem;

absl::Status CopyEntry(const Database& from, const Record& record, Store& to) {
  KC_ASSIGN_OR_RETURN(Upload upload,
                      to.BeginUpload(HeaderFor(record.entry(), to.now()), record.entry().writer()));
  for (const Piece& piece : record.pieces()) {
    std::string bytes = piece.data();
    if (piece.chunk_id() != 0) {
      KC_ASSIGN_OR_RETURN(const std::optional<std::string> chunk,
                          from.Get(Table::kChunks, EncodeNumber(piece.chunk_id())));
      KC_ASSIGN_OR_RETURN(bytes, DecodeChunk(piece, chunk.value_or("")));
    }
    KC_RETURN_IF_ERROR(upload.Append(bytes));
  }
  return std::move(upload).Commit().status();
}

absl::Status ImportDamagedDatabase(const fs::path& aside, Store& store) {
  const fs::path scratch = aside.parent_path() / "repairing";
  const absl::Cleanup remove_scratch = [&] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  };
  KC_ASSIGN_OR_RETURN(const InferredRecords inferred, InferLiveRecords({.path = aside}));
  LiveRecords::Positions wanted;
  for (const uint64_t checksum : inferred.current) wanted[checksum] = 0;
  KC_RETURN_IF_ERROR(Salvage({.path = aside}, scratch, wanted, {kAllChunks}).status());
  Database database({.path = scratch});
  KC_RETURN_IF_ERROR(database.Open(Database::Access::kRead));

  size_t saved = 0, lost = inferred.doubtful;
  for (std::string next;;) {
    std::vector<Record> records;
    KC_RETURN_IF_ERROR(database.Scan(Table::kEntries, next, [&](auto key, auto row) {
      records.push_back(DecodeRecord(key, row).value());
      next = std::string(key) + '\0';
      return records.size() < 100;
    }));
    if (records.empty()) break;
    for (const Record& record : records) {
      if (store.ChecksumOf(record.entry().key())) continue;
      ++(CopyEntry(database, record, store).ok() ? saved : lost);
    }
  }
  KC_RETURN_IF_ERROR(store.directory().CheckFreeSpace());
  KC_ASSIGN_OR_RETURN(const fs::path renamed, store.directory().MarkRepaired(aside));
  Log(LogLevel::kInfo, "saved {} entries, and found {} beyond saving{}; {} can now be deleted",
      saved, lost,
      inferred.gaps == 0 ? ""
                         : fmt::format(", besides those in {} damaged stretches", inferred.gaps),
      renamed.string());
  return absl::OkStatus();
}

}  // namespace

absl::Status Repair(Store::Options options) {
  options.repair = true;
  KC_ASSIGN_OR_RETURN(const std::unique_ptr<Store> store, Store::Open(std::move(options)));
  for (const fs::path& aside : store->directory().DamagedDatabases()) {
    KC_RETURN_IF_ERROR(
        WithContext(ImportDamagedDatabase(aside, *store), "cannot repair " + aside.string()));
  }
  return absl::OkStatus();
}

}  // namespace kerncache::store
