// Reading and writing. maintenance.cc has the part of Store that removes things, and recovery.cc
// the part that loads it.

#include "server/store/store.h"

#include "common/files.h"
#include "common/log.h"
#include "common/status.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

// A writer stops to reclaim this often, which is what holds the budget on the real disk.
constexpr uint64_t kReclaimEvery = Database::kSegmentSize / 2;

constexpr char kDeletionMark[] = "-";

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Open(Options options) {
  KC_ASSIGN_OR_RETURN(DataDir directory, DataDir::Lock(options.directory));
  std::unique_ptr<Store> store(new Store(std::move(options), std::move(directory)));
  KC_RETURN_IF_ERROR(WithContext(store->Load(), "cannot open the database"));
  return store;
}

Store::Store(Options options, DataDir directory)
    : options_(std::move(options)),
      directory_(std::move(directory)),
      database_({directory_.database_path(), options_.disk, options_.max_open_files}),
      reclaimer_(&database_, &chunks_),
      hot_records_(0),
      hot_chunks_(0),
      uses_saved_(now()),
      budget_(std::make_shared<Budget>(options_.budget)) {}

Store::~Store() {
  if (!live_records_) return;
  const absl::MutexLock lock(&write_mu_);
  SaveUses().IgnoreError();
  live_records_->RetryRemovals().IgnoreError();
  live_records_->Sync().IgnoreError();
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
  for (bool repaired = false;; repaired = true) {
    std::optional<EntryIndex::Found> found = entries_.Find(key, now());
    if (!found) return std::nullopt;
    absl::StatusOr<std::shared_ptr<const Record>> record = ReadRecord(key, *found);
    if (record.ok()) return Reader(this, *std::move(record), *std::move(found));
    if (!absl::IsDataLoss(record.status())) return record.status();
    database_.NoteDamage();
    if (repaired || !SalvageIfDamaged().ok()) return std::nullopt;
  }
}

absl::StatusOr<std::shared_ptr<const Record>> Store::ReadRecord(const std::string& key,
                                                                const EntryIndex::Found& found) {
  std::shared_ptr<const Record> record = hot_records_.Find(found.serial);
  if (record != nullptr) return record;

  KC_ASSIGN_OR_RETURN(const std::optional<std::string> row, database_.Get(Table::kEntries, key));
  KC_ASSIGN_OR_RETURN(Record decoded, DecodeRecord(key, row.value_or("")));
  if (decoded.entry().checksum() != found.checksum) return absl::DataLossError("a record is stale");
  record = std::make_shared<const Record>(std::move(decoded));
  hot_records_.Insert(found.serial, record, MemoryOf(*record, key.size() + row->size()));
  return record;
}

absl::StatusOr<Store::ChunkOnDisk> Store::ReadChunk(const Piece& piece) {
  auto read = [&]() -> absl::StatusOr<ChunkOnDisk> {
    KC_ASSIGN_OR_RETURN(std::optional<std::string> encoded,
                        database_.Get(Table::kChunks, EncodeNumber(piece.chunk_id())));
    if (!encoded) return absl::DataLossError("a chunk is missing");
    KC_ASSIGN_OR_RETURN(std::string bytes, DecodeChunk(piece, *encoded));
    return ChunkOnDisk{*std::move(encoded), std::move(bytes)};
  };
  absl::StatusOr<ChunkOnDisk> chunk = read();
  if (!absl::IsDataLoss(chunk.status())) return chunk;
  const absl::MutexLock lock(&write_mu_);
  // The fault may lie in the segment's index, or may have passed. Then the chunk itself is sound.
  if (const absl::Status repaired = SalvageIfDamaged().status(); !repaired.ok()) {
    chunks_.StopSharing(piece.chunk_id());
    return WithContext(chunk.status(), "the value cannot be read");
  }
  chunk = read();
  if (!absl::IsDataLoss(chunk.status())) return chunk;
  if (database_.damage().ok()) DropDamaged({piece.chunk_id()});
  return WithContext(chunk.status(), "the value is damaged, and was dropped");
}

absl::StatusOr<Store::Page> Store::Scan(const std::string& prefix, const std::string& cursor,
                                        size_t limit) {
  absl::StatusOr<Page> page = ReadPage(prefix, cursor, limit);
  if (!absl::IsDataLoss(page.status())) return page;
  {
    const absl::MutexLock lock(&write_mu_);
    KC_RETURN_IF_ERROR(SalvageIfDamaged().status());
  }
  return ReadPage(prefix, cursor, limit);
}

absl::StatusOr<Store::Page> Store::ReadPage(const std::string& prefix, const std::string& cursor,
                                            size_t limit) {
  constexpr size_t kMaxPageBytes = kMiB;
  Page page;
  size_t bytes = 0;
  const absl::Time time = now();
  const std::string start = std::max(prefix, cursor + '\0');
  KC_RETURN_IF_ERROR(database_.Scan(Table::kEntries, start, [&](auto key, auto row) {
    if (!key.starts_with(prefix)) return false;
    const std::optional<EntryIndex::Found> found = entries_.Find(key, time);
    absl::StatusOr<Record> record = DecodeRecord(key, row);
    if (!found || !record.ok()) return true;
    AddUse(found->use, page.entries.emplace_back(std::move(*record->mutable_entry())));
    bytes += key.size() + row.size();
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
    KC_RETURN_IF_ERROR(CheckPins(space, {.bytes = size}));
  }
  KC_RETURN_IF_ERROR(CheckFreeSpace());
  return Upload(this, header, size, std::move(writer));
}

absl::Status Store::WriteChunk(const std::string& space, std::string encoded, Piece& piece,
                               ChunkHold& hold) {
  KC_RETURN_IF_ERROR(CheckFreeSpace());
  if ((written_since_reclaim_ += encoded.size()) > kReclaimEvery) KC_RETURN_IF_ERROR(Reclaim());

  const absl::MutexLock lock(&write_mu_);
  // Ranks tend to upload the same bytes at the same time.
  if (chunks_.HoldEqual(space, piece, hold)) return absl::OkStatus();
  KC_RETURN_IF_ERROR(
      MakeRoom(space, {encoded.size() + ChunkIndex::kOverhead, ChunkIndex::kMemory}));
  piece.set_chunk_id(chunks_.next_id());
  piece.set_stored_size(encoded.size());
  const Database::Change change[] = {
      {Table::kChunks, EncodeNumber(piece.chunk_id()), std::move(encoded)}};
  KC_RETURN_IF_ERROR(database_.Write(change));
  chunks_.Hold(space, piece, hold);
  return absl::OkStatus();
}

absl::Status Store::Publish(const std::string& key, Record& record, ChunkHold hold) {
  const std::string space(NamespaceOf(key));
  std::string row = EncodeRecord(key, record);
  const size_t row_size = row.size();
  const uint64_t record_bytes = EntryIndex::RecordBytes(key, row_size);
  const uint64_t memory = EntryIndex::MemoryOf(key, record.entry().has_expire_time(), hold.size());
  const EntryIndex::Totals before = entries_.TotalsOf(key, now());
  if (record.entry().pinned()) {
    Need pin = {record.entry().stored_size() + record_bytes,
                memory + hold.size() * ChunkIndex::kMemory};
    if (before.pinned_bytes > 0) {
      // A record's own size varies a little with its times.
      pin.bytes -= std::min(pin.bytes, before.pinned_bytes - before.record_bytes + record_bytes);
      pin.memory -= std::min(pin.memory, before.pinned_memory);
    }
    KC_RETURN_IF_ERROR(CheckPins(space, pin));
  }
  KC_RETURN_IF_ERROR(MakeRoom(space, {record_bytes, memory - std::min(memory, before.memory)}));

  // The checksum is listed first, so that a crash never leaves a record that is not listed.
  KC_ASSIGN_OR_RETURN(const LiveRecords::Position position,
                      live_records_->Add(record.entry().checksum()));
  const Database::Change change[] = {{Table::kEntries, key, std::move(row)}};
  if (absl::Status status = database_.Write(change); !status.ok()) {
    live_records_->Remove(position).IgnoreError();
    return status;
  }
  undeleted_.erase(key);
  const auto replaced = entries_.Insert(key, record.entry(), row_size, position, std::move(hold));
  if (replaced) live_records_->Remove(*replaced).IgnoreError();
  return absl::OkStatus();
}

absl::Status Store::CheckPins(const std::string& space, Need need) const {
  if (need.bytes > 0) KC_RETURN_IF_ERROR(budget()->CheckPins(usage(), space, need.bytes));
  if (need.memory == 0) return absl::OkStatus();
  return WithContext(
      Budget{.max_size = options_.index_size}.CheckPins(InMemory(usage()), space, need.memory),
      "in the index, which grows with memory_size");
}

absl::Status Store::CheckFreeSpace() {
  DataDir::FreeSpace free_space = directory_.free_space();
  disk_is_nearly_full_ = free_space.is_nearly_full;
  return std::move(free_space.to_write);
}

absl::StatusOr<std::optional<v1::Entry>> Store::SetPinned(const v1::Key& key, bool pinned) {
  const std::string row_key = EncodeKey(key);
  const absl::MutexLock lock(&write_mu_);
  KC_ASSIGN_OR_RETURN(const std::optional<Reader> current, ReadLocked(row_key));
  if (!current) return std::nullopt;
  if (current->entry().pinned() == pinned) return current->Describe();
  Record record = *current->record_;
  record.mutable_entry()->set_pinned(pinned);
  KC_RETURN_IF_ERROR(Publish(row_key, record, current->hold_));
  entries_.RestoreUse(row_key, current->use_);
  AddUse(current->use_, *record.mutable_entry());
  return record.entry();
}

absl::Status Store::SetUnsent(const v1::Key& key, Unsent what) {
  Database::Change change[] = {{Table::kUnsent, EncodeKey(key)}};
  if (what != Unsent::kNothing) change[0].value = what == Unsent::kDeletion ? kDeletionMark : "";
  const absl::MutexLock lock(&write_mu_);
  return database_.Write(change);
}

absl::StatusOr<std::vector<std::pair<v1::Key, Unsent>>> Store::ListUnsent() {
  std::vector<std::pair<v1::Key, Unsent>> marks;
  auto list = [&] {
    marks.clear();
    return database_.ScanAll(Table::kUnsent, [&](auto key, auto mark) {
      marks.emplace_back(DecodeKey(key),
                         mark == kDeletionMark ? Unsent::kDeletion : Unsent::kValue);
    });
  };
  const absl::MutexLock lock(&write_mu_);
  absl::Status status = list();
  if (absl::IsDataLoss(status) && SalvageIfDamaged().ok()) status = list();
  if (!absl::IsDataLoss(status)) KC_RETURN_IF_ERROR(status);
  return marks;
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
  for (const auto& [space, totals] : entries_.totals()) {
    usage[space] = {totals.entries,      totals.size,   totals.record_bytes,
                    totals.pinned_bytes, totals.memory, totals.pinned_memory};
  }
  for (const auto& [space, totals] : chunks_.totals()) {
    Usage& one = usage[space];
    one.used += totals.bytes;
    one.memory += totals.chunks * ChunkIndex::kMemory;
  }
  return usage;
}

}  // namespace kerncache::store
