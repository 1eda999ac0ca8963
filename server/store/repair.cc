#include "server/store/repair.h"

#include "absl/cleanup/cleanup.h"
#include "common/log.h"
#include "common/status.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

namespace fs = std::filesystem;

// Tables never change and the log is only read, so links to them are as good as a copy. RocksDB's
// repair needs no other file.
absl::Status LinkDataFiles(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::remove_all(to, error);
  fs::create_directory(to, from, error);
  for (const fs::path& file : fs::directory_iterator(from, error)) {
    if (file.extension() != ".sst" && file.extension() != ".log") continue;
    if (link(file.c_str(), (to / file.filename()).c_str()) != 0) return ErrnoError(file.string());
  }
  return error ? absl::InternalError(error.message()) : absl::OkStatus();
}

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

absl::Status Salvage(const fs::path& damaged, Store& store) {
  const fs::path scratch = damaged.parent_path() / "repairing";
  const absl::Cleanup remove_scratch = [&] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  };
  KC_RETURN_IF_ERROR(LinkDataFiles(damaged, scratch));
  KC_RETURN_IF_ERROR(Database::Repair(scratch));
  KC_ASSIGN_OR_RETURN(const std::unique_ptr<Database> database, Database::Open(scratch));

  int saved = 0, lost = 0;
  const absl::Status scan = database->ScanAll(Table::kEntries, [&](auto key, auto row) {
    const absl::StatusOr<Record> record = DecodeRecord(key, row);
    if (record.ok() && store.ChecksumOf(record->entry().key())) return;
    ++(record.ok() && CopyEntry(*database, *record, store).ok() ? saved : lost);
  });
  if (!absl::IsDataLoss(scan)) KC_RETURN_IF_ERROR(scan);
  KC_RETURN_IF_ERROR(store.directory().CheckFreeSpace());
  KC_ASSIGN_OR_RETURN(const fs::path renamed, store.directory().MarkRepaired(damaged));
  Log(LogLevel::kInfo, "saved {} entries, and found {} beyond saving; {} can now be deleted", saved,
      lost, renamed.string());
  return absl::OkStatus();
}

}  // namespace

absl::Status Repair(Store& store) {
  const std::vector<fs::path> databases = store.directory().DamagedDatabases();
  if (databases.empty()) Log(LogLevel::kInfo, "there is no damaged database to repair");
  for (const fs::path& damaged : databases) {
    KC_RETURN_IF_ERROR(WithContext(Salvage(damaged, store), "cannot repair " + damaged.string()));
  }
  return absl::OkStatus();
}

}  // namespace kerncache::store
