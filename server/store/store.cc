// Opening, reading and writing. upkeep.cc has the part of Store that removes things.

#include "server/store/store.h"

#include "common/files.h"
#include "common/log.h"
#include "common/status.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

// A writer stops to reclaim this often, which is what holds the budget on the real disk.
constexpr uint64_t kReclaimEvery = Database::kSegmentSize / 2;

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Options options) {
  KC_ASSIGN_OR_RETURN(DataDir directory, DataDir::Claim(options.directory));
  directory.DropBallast();
  for (bool second_try = false;; second_try = true) {
    absl::StatusOr<std::unique_ptr<Database>> database = Database::Open(directory.database_path());
    absl::Status status = database.status();
    if (status.ok()) {
      std::unique_ptr<Store> store(new Store(options, std::move(directory), *std::move(database)));
      status = store->Load();
      if (status.ok()) return store;
      directory = std::move(store->directory_);
    }
    if (!absl::IsDataLoss(status) || second_try) {
      return WithContext(status, "cannot open the database");
    }
    KC_ASSIGN_OR_RETURN(const std::filesystem::path aside, directory.SetDatabaseAside());
    Log(LogLevel::kError,
        "the database is damaged ({}); it was set aside as {} and the cache starts empty; "
        "`kerncached --repair` saves what it can",
        Message(status), aside.string());
  }
}

Store::Store(Options options, DataDir directory, std::unique_ptr<Database> database)
    : options_(std::move(options)),
      directory_(std::move(directory)),
      database_(std::move(database)),
      chunks_(database_->NextSequence()),
      reclaimer_(database_.get(), &chunks_),
      hot_records_(options_.memory_size / 4),
      hot_chunks_(options_.memory_size / 4 * 3),
      uses_saved_(now()),
      budget_(std::make_shared<Budget>(options_.budget)) {}

Store::~Store() {
  const absl::MutexLock lock(&write_mu_);
  SaveUses().IgnoreError();
}

absl::Status Store::Load() {
  const absl::MutexLock lock(&write_mu_);
  KC_RETURN_IF_ERROR(database_->ScanAll(Table::kEntries, [&](auto key, auto row) {
    write_mu_.AssertHeld();
    alignas(std::max_align_t) char scratch[4096];
    google::protobuf::Arena arena(scratch, sizeof(scratch));
    Record* record = Record::default_instance().New(&arena);
    if (!ParseRecord(key, row, *record).ok()) {
      undeleted_.emplace(key);
      return;
    }
    ChunkHold hold;
    for (const Piece& piece : record->pieces()) {
      if (piece.chunk_id() != 0) chunks_.Hold(NamespaceOf(key), piece, hold);
    }
    entries_.Insert(key, record->entry(), row.size(), std::move(hold));
  }));
  // Uses only guide eviction, so the store is better off without some than without everything.
  const absl::Status uses = database_->ScanAll(
      Table::kUses, [&](auto key, auto row) { entries_.RestoreUse(key, DecodeUse(row)); });
  if (!absl::IsDataLoss(uses)) KC_RETURN_IF_ERROR(uses);
  directory_.RestoreBallast();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Reader>> Store::Read(const v1::Key& key) {
  const std::string row_key = EncodeKey(key);
  return OpenReader(row_key, entries_.Touch(row_key, now()));
}

absl::StatusOr<std::optional<Reader>> Store::Peek(const v1::Key& key) {
  const std::string row_key = EncodeKey(key);
  return OpenReader(row_key, entries_.Find(row_key, now()));
}

std::optional<uint64_t> Store::ChecksumOf(const v1::Key& key) {
  const std::optional<EntryIndex::Found> found = entries_.Find(EncodeKey(key), now());
  return found ? std::optional(found->checksum) : std::nullopt;
}

absl::StatusOr<std::optional<Reader>> Store::OpenReader(const std::string& key,
                                                        std::optional<EntryIndex::Found> found) {
  if (!found) return std::nullopt;
  absl::StatusOr<std::shared_ptr<const Record>> record = ReadRecord(key, *found);
  if (record.ok()) return Reader(this, *std::move(record), *std::move(found));
  // Most likely a writer came between the index and the database. With writers shut out, the two
  // can disagree only through damage.
  const absl::MutexLock lock(&write_mu_);
  return ReadLocked(key);
}

absl::StatusOr<std::optional<Reader>> Store::ReadLocked(const std::string& key) {
  std::optional<EntryIndex::Found> found = entries_.Find(key, now());
  if (!found) return std::nullopt;
  absl::StatusOr<std::shared_ptr<const Record>> record = ReadRecord(key, *found);
  if (record.ok()) return Reader(this, *std::move(record), *std::move(found));
  if (!absl::IsDataLoss(record.status())) return record.status();
  Remove(key, Removal::kDamaged).IgnoreError();
  return std::nullopt;
}

absl::StatusOr<std::shared_ptr<const Record>> Store::ReadRecord(const std::string& key,
                                                                const EntryIndex::Found& found) {
  std::shared_ptr<const Record> record = hot_records_.Find(found.serial);
  if (record != nullptr) return record;

  KC_ASSIGN_OR_RETURN(const std::optional<std::string> row, database_->Get(Table::kEntries, key));
  KC_ASSIGN_OR_RETURN(Record decoded, DecodeRecord(key, row.value_or("")));
  if (decoded.entry().checksum() != found.checksum) return absl::DataLossError("a record is stale");
  record = std::make_shared<const Record>(std::move(decoded));
  const size_t parts =
      record->pieces_size() + record->entry().files_size() + record->entry().fields_size();
  hot_records_.Insert(found.serial, record, key.size() + row->size() + 160 * (5 + parts));
  return record;
}

absl::StatusOr<Store::ChunkOnDisk> Store::ReadChunk(const Piece& piece) {
  auto read = [&]() -> absl::StatusOr<ChunkOnDisk> {
    KC_ASSIGN_OR_RETURN(std::optional<std::string> encoded,
                        database_->Get(Table::kChunks, EncodeNumber(piece.chunk_id())));
    if (!encoded) return absl::DataLossError("a chunk is missing");
    KC_ASSIGN_OR_RETURN(std::string bytes, DecodeChunk(piece, *encoded));
    return ChunkOnDisk{*std::move(encoded), std::move(bytes)};
  };
  absl::StatusOr<ChunkOnDisk> chunk = read();
  if (!absl::IsDataLoss(chunk.status())) return chunk;
  const absl::MutexLock lock(&write_mu_);
  DropDamaged(piece.chunk_id(), piece.chunk_id());
  return WithContext(chunk.status(), "the value is damaged, and was dropped");
}

absl::StatusOr<Store::Page> Store::Scan(const std::string& prefix, const std::string& cursor,
                                        size_t limit) {
  absl::StatusOr<Page> page = ReadPage(prefix, cursor, limit);
  if (!absl::IsDataLoss(page.status())) return page;
  KC_RETURN_IF_ERROR(MendTables().status());
  return ReadPage(prefix, cursor, limit);
}

absl::StatusOr<Store::Page> Store::ReadPage(const std::string& prefix, const std::string& cursor,
                                            size_t limit) {
  constexpr size_t kMaxPageBytes = 8 * kMiB;
  Page page;
  size_t bytes = 0;
  const absl::Time time = now();
  const std::string start = std::max(prefix, cursor + '\0');
  KC_RETURN_IF_ERROR(database_->Scan(Table::kEntries, start, [&](auto key, auto row) {
    if (!key.starts_with(prefix)) return false;
    const std::optional<EntryIndex::Found> found = entries_.Find(key, time);
    absl::StatusOr<Record> record = DecodeRecord(key, row);
    if (!found || !record.ok()) return true;
    AddUse(found->use, page.entries.emplace_back(std::move(*record->mutable_entry())));
    bytes += row.size();
    if (page.entries.size() < limit && bytes < kMaxPageBytes) return true;
    page.cursor = key;
    return false;
  }));
  return page;
}

absl::StatusOr<Upload> Store::BeginUpload(const v1::PutHeader& header, std::string writer) {
  KC_ASSIGN_OR_RETURN(const uint64_t size, CheckFiles(header.files()));
  const std::string& space = header.key().namespace_();
  constexpr uint64_t kMostPerPiece = 128;
  const uint64_t most_needed = size + 3 * header.ByteSizeLong() +
                               kMostPerPiece * (size / kChunkSize + header.files_size() + 2);
  KC_RETURN_IF_ERROR(budget()->CheckFits(usage(), space, most_needed));
  if (header.pinned() && !ChecksumOf(header.key())) {
    KC_RETURN_IF_ERROR(budget()->CheckPins(usage(), space, size));
  }
  KC_RETURN_IF_ERROR(directory_.CheckFreeSpace());
  return Upload(this, header, size, std::move(writer));
}

absl::Status Store::WriteChunk(const std::string& space, std::string encoded, Piece& piece,
                               ChunkHold& hold) {
  KC_RETURN_IF_ERROR(directory_.CheckFreeSpace());
  if ((written_since_reclaim_ += encoded.size()) > kReclaimEvery) KC_RETURN_IF_ERROR(Reclaim());

  const absl::MutexLock lock(&write_mu_);
  // Ranks tend to upload the same bytes at the same time.
  if (chunks_.HoldEqual(space, piece, hold)) return absl::OkStatus();
  KC_RETURN_IF_ERROR(MakeRoom(space, encoded.size() + ChunkIndex::kOverhead));
  piece.set_chunk_id(chunks_.next_id());
  piece.set_stored_size(encoded.size());
  const Database::Change change[] = {
      {Table::kChunks, EncodeNumber(piece.chunk_id()), std::move(encoded)}};
  KC_RETURN_IF_ERROR(database_->Write(change));
  chunks_.Hold(space, piece, hold);
  return absl::OkStatus();
}

absl::Status Store::Publish(const std::string& key, Record& record, ChunkHold hold,
                            std::optional<Reader> previous) {
  const std::string space(NamespaceOf(key));
  std::string row = EncodeRecord(key, record);
  const size_t row_size = row.size();
  const uint64_t record_bytes = EntryIndex::RecordBytes(key, row_size);
  if (record.entry().pinned()) {
    const bool was_pinned = previous && previous->entry().pinned();
    const uint64_t before = was_pinned ? previous->entry().stored_size() + record_bytes : 0;
    const uint64_t after = record.entry().stored_size() + record_bytes;
    if (after > before) KC_RETURN_IF_ERROR(budget()->CheckPins(usage(), space, after - before));
  }
  previous.reset();  // Otherwise evicting it would free nothing.
  KC_RETURN_IF_ERROR(MakeRoom(space, record_bytes));

  const Database::Change change[] = {{Table::kEntries, key, std::move(row)}};
  KC_RETURN_IF_ERROR(database_->Write(change));
  undeleted_.erase(key);
  entries_.Insert(key, record.entry(), row_size, std::move(hold));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<v1::Entry>> Store::SetPinned(const v1::Key& key, bool pinned) {
  const std::string row_key = EncodeKey(key);
  const absl::MutexLock lock(&write_mu_);
  KC_ASSIGN_OR_RETURN(const std::optional<Reader> current, ReadLocked(row_key));
  if (!current) return std::nullopt;
  Record record = *current->record_;
  record.mutable_entry()->set_pinned(pinned);
  KC_RETURN_IF_ERROR(Publish(row_key, record, current->hold_, current));
  entries_.RestoreUse(row_key, current->use_);
  AddUse(current->use_, *record.mutable_entry());
  return record.entry();
}

absl::Status Store::SetUnsent(const v1::Key& key, bool unsent) {
  const Database::Change change[] = {
      {Table::kUnsent, EncodeKey(key), unsent ? std::optional<std::string>("") : std::nullopt}};
  const absl::MutexLock lock(&write_mu_);
  return database_->Write(change);
}

absl::StatusOr<std::vector<v1::Key>> Store::Unsent() const {
  std::vector<v1::Key> keys;
  const absl::Status status =
      database_->ScanAll(Table::kUnsent, [&](auto key, auto) { keys.push_back(DecodeKey(key)); });
  if (!absl::IsDataLoss(status)) KC_RETURN_IF_ERROR(status);
  return keys;
}

void Store::SetBudget(Budget budget) {
  const absl::MutexLock lock(&budget_mu_);
  budget_ = std::make_shared<Budget>(std::move(budget));
}

std::shared_ptr<const Budget> Store::budget() const {
  const absl::MutexLock lock(&budget_mu_);
  return budget_;
}

UsageMap Store::usage() const {
  UsageMap usage;
  for (const auto& [space, bytes] : chunks_.LiveBytesByNamespace()) usage[space].used = bytes;
  for (const auto& [space, totals] : entries_.totals()) {
    usage[space] = {totals.entries, totals.size, usage[space].used + totals.record_bytes,
                    totals.pinned_bytes};
  }
  return usage;
}

}  // namespace kerncache::store
