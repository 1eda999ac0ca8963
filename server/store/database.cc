#include "server/store/database.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <future>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "common/status.h"
#include "common/units.h"
#include "rocksdb/cache.h"
#include "rocksdb/compaction_filter.h"
#include "rocksdb/convenience.h"
#include "rocksdb/db.h"
#include "rocksdb/filter_policy.h"
#include "rocksdb/table.h"
#include "rocksdb/version.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

// In the order of `Table`. Each rebuild moves a table to the column family of its other name.
constexpr std::array<std::string_view, 2> kFamilyNames[] = {
    {"entries", "entries-2"}, {"uses", "uses-2"}, {"chunks"}, {"unsent", "unsent-2"}};

using Family = std::shared_ptr<rocksdb::ColumnFamilyHandle>;

absl::Status Translate(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string text = status.ToString();
  if (status.IsNoSpace()) return absl::ResourceExhaustedError("the disk is full: " + text);
  // RocksDB keeps the errno only as text.
  auto is = [&](int error) { return text.ends_with(std::strerror(error)); };
  if (status.IsIOError() && !is(ENOENT) && !is(EIO)) return absl::InternalError(text);
  if (status.IsBusy() || status.IsAborted() || status.IsShutdownInProgress()) {
    return absl::AbortedError(text);
  }
  // Damage takes many forms: a bad checksum or sector, a missing file, a senseless option.
  return absl::DataLossError(text);
}

// Drops the chunks that a rewrite does not want. At other times it keeps them all.
class ChunkFilter : public rocksdb::CompactionFilter {
 public:
  void Set(std::function<bool(uint64_t)> keep) {
    const absl::MutexLock lock(&mu_);
    keep_ = std::move(keep);
  }

  bool Filter(int, const rocksdb::Slice& key, const rocksdb::Slice&, std::string*,
              bool*) const override {
    const absl::MutexLock lock(&mu_);
    return keep_ && !keep_(DecodeNumber(key.ToStringView()));
  }

  const char* Name() const override { return "kerncache.ChunkFilter"; }

 private:
  mutable absl::Mutex mu_;
  std::function<bool(uint64_t)> keep_ ABSL_GUARDED_BY(mu_);
};

// Knows whether an error has stopped RocksDB's writes, and which column families are damaged.
class Health : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    // One damaged file is no reason to stop.
    const absl::Status status = Translate(*error);
    if (reason == rocksdb::BackgroundErrorReason::kCompaction && absl::IsDataLoss(status)) {
      *error = rocksdb::Status::OK();
    } else {
      set_stoppage(status);
    }
  }

  // RocksDB's own recovery can get stuck if writes are tried meanwhile, so Resume replaces it.
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason, rocksdb::Status,
                            bool* automatic) override {
    *automatic = false;
  }

  void OnCompactionCompleted(rocksdb::DB*, const rocksdb::CompactionJobInfo& job) override {
    NoteRead(job.cf_id, job.status).IgnoreError();
  }

  // Translates the outcome of reading a column family, and remembers if it was damage.
  absl::Status NoteRead(uint32_t family_id, const rocksdb::Status& outcome) {
    absl::Status status = Translate(outcome);
    if (!absl::IsDataLoss(status)) return status;
    const absl::MutexLock lock(&mu_);
    damaged_.insert(family_id);
    return status;
  }

  bool IsDamaged(uint32_t family_id) const {
    const absl::MutexLock lock(&mu_);
    return damaged_.contains(family_id);
  }

  absl::Status stoppage() const {
    const absl::MutexLock lock(&mu_);
    return stoppage_;
  }

  void set_stoppage(absl::Status cause) {
    const absl::MutexLock lock(&mu_);
    stoppage_ = std::move(cause);
  }

 private:
  mutable absl::Mutex mu_;
  absl::Status stoppage_ ABSL_GUARDED_BY(mu_);
  std::set<uint32_t> damaged_ ABSL_GUARDED_BY(mu_);
};

rocksdb::DBOptions DatabaseOptions() {
  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  // Files are opened when first read, so a damaged segment costs only its own chunks.
  options.max_open_files = 512;
#if ROCKSDB_MAJOR < 11
  options.skip_checking_sst_file_sizes_on_db_open = true;
#endif
  options.skip_stats_update_on_db_open = true;
  // The rest bounds what is on disk beside the tables.
  options.max_total_wal_size = 3 * Database::kSegmentSize;
  options.allow_fallocate = false;
  options.avoid_flush_during_recovery = true;
  options.max_manifest_file_size = 8 * kMiB;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.max_log_file_size = kMiB;
  options.keep_log_file_num = 2;
  options.stats_dump_period_sec = 0;
  options.max_background_jobs = 4;
  return options;
}

// That of RocksDB 7.8, so that builds with any later release can take turns on one directory.
rocksdb::BlockBasedTableOptions FileFormat() {
  rocksdb::BlockBasedTableOptions files;
  files.format_version = 5;
  files.checksum = rocksdb::kXXH3;
  return files;
}

rocksdb::ColumnFamilyOptions RowOptions() {
  rocksdb::BlockBasedTableOptions files = FileFormat();
  files.block_cache = rocksdb::NewLRUCache(16 * kMiB);
  files.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::ColumnFamilyOptions options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(files));
  options.compression = rocksdb::kLZ4Compression;
  options.write_buffer_size = 8 * kMiB;
  options.target_file_size_base = 8 * kMiB;
  options.max_bytes_for_level_base = 32 * kMiB;
  options.level_compaction_dynamic_level_bytes = true;
  return options;
}

rocksdb::ColumnFamilyDescriptor ChunkFamily(const ChunkFilter* filter) {
  rocksdb::BlockBasedTableOptions files = FileFormat();
  files.no_block_cache = true;
  rocksdb::ColumnFamilyOptions options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(files));
  options.compression = rocksdb::kNoCompression;
  options.compaction_filter = filter;
  options.write_buffer_size = Database::kSegmentSize;
  options.target_file_size_base = 2 * Database::kSegmentSize;
  // A new segment overlaps nothing, so it moves to the last level without being copied.
  options.num_levels = 2;
  options.level0_file_num_compaction_trigger = 1;
  options.level_compaction_dynamic_level_bytes = false;
  options.ttl = 0;
  options.periodic_compaction_seconds = 0;
  return {"chunks", options};
}

struct Rows {
  std::string bytes;                             // Each key, followed by its value.
  std::vector<std::pair<size_t, size_t>> sizes;  // Of each key and its value.
};

// Copies about a MiB of rows, and moves `row` past them.
Rows ReadRows(rocksdb::Iterator& row) {
  Rows rows;
  for (; row.Valid() && rows.bytes.size() < kMiB; row.Next()) {
    const std::string_view key = row.key().ToStringView(), value = row.value().ToStringView();
    rows.bytes.append(key).append(value);
    rows.sizes.emplace_back(key.size(), value.size());
  }
  return rows;
}

}  // namespace

struct Database::State {
  Family operator[](Table table) const {
    const absl::MutexLock lock(&mu);
    return tables[static_cast<int>(table)];
  }

  std::unique_ptr<rocksdb::Iterator> NewIterator(const Family& family) const {
    rocksdb::ReadOptions options;
    options.fill_cache = false;
    return std::unique_ptr<rocksdb::Iterator>(db->NewIterator(options, family.get()));
  }

  // The column families to open: each that exists, and one for each table that has none.
  std::vector<rocksdb::ColumnFamilyDescriptor> Families(const std::string& path) const {
    std::vector<std::string> existing;
    rocksdb::DB::ListColumnFamilies({}, path, &existing).PermitUncheckedError();  // Open says why.
    std::vector<rocksdb::ColumnFamilyDescriptor> families = {
        {rocksdb::kDefaultColumnFamilyName, row_options}, ChunkFamily(&filter)};
    for (const Table table : kRowTables) {
      const auto [first, second] = kFamilyNames[static_cast<int>(table)];
      const bool has_second = std::ranges::count(existing, second) > 0;
      if (has_second) families.emplace_back(std::string(second), row_options);
      if (!has_second || std::ranges::count(existing, first) > 0) {
        families.emplace_back(std::string(first), row_options);
      }
    }
    return families;
  }

  // Where a table has two column families, the younger is a copy that was never finished.
  absl::Status Assign(std::vector<Family> families) {
    std::ranges::sort(families, {}, &rocksdb::ColumnFamilyHandle::GetID);
    const absl::MutexLock lock(&mu);
    for (const Family& family : families) {
      for (size_t table = 0; table < tables.size(); ++table) {
        if (std::ranges::count(kFamilyNames[table], family->GetName()) == 0) continue;
        if (tables[table] == nullptr) {
          tables[table] = family;
        } else {
          KC_RETURN_IF_ERROR(Translate(db->DropColumnFamily(family.get())));
        }
      }
    }
    return absl::OkStatus();
  }

  ChunkFilter filter;
  const rocksdb::ColumnFamilyOptions row_options = RowOptions();
  const std::shared_ptr<Health> health = std::make_shared<Health>();
  std::unique_ptr<rocksdb::DB> db;
  mutable absl::Mutex mu;
  std::array<Family, std::size(kFamilyNames)> tables ABSL_GUARDED_BY(mu);
};

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::filesystem::path& path) {
  // RocksDB would take a database that lost this file for a new one, and delete the others.
  std::error_code error;
  if (!std::filesystem::exists(path / "CURRENT", error)) {
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(path, error)) {
      if (file.extension() == ".sst" || file.extension() == ".log") {
        return absl::DataLossError("the file CURRENT is missing");
      }
    }
  }
  auto state = std::make_unique<State>();
  rocksdb::DBOptions options = DatabaseOptions();
  options.listeners.push_back(state->health);
#if ROCKSDB_MAJOR >= 10
  std::unique_ptr<rocksdb::DB> db;
#else
  rocksdb::DB* db = nullptr;
#endif
  std::vector<rocksdb::ColumnFamilyHandle*> handles;
  KC_RETURN_IF_ERROR(
      Translate(rocksdb::DB::Open(options, path, state->Families(path), &handles, &db)));
  state->db = std::unique_ptr<rocksdb::DB>(std::move(db));
  KC_RETURN_IF_ERROR(state->Assign(std::vector<Family>(handles.begin(), handles.end())));
  return std::unique_ptr<Database>(new Database(std::move(state)));
}

absl::Status Database::Repair(const std::filesystem::path& path) {
  const rocksdb::ColumnFamilyOptions rows = RowOptions();
  return Translate(
      rocksdb::RepairDB(path, DatabaseOptions(),
                        {{rocksdb::kDefaultColumnFamilyName, rows}, ChunkFamily(nullptr)}, rows));
}

Database::Database(std::unique_ptr<State> state) : state_(std::move(state)) {}

Database::~Database() {
  // This only spares the next start from replaying the log.
  const absl::MutexLock lock(&state_->mu);
  for (const Family& family : state_->tables) {
    state_->db->Flush({}, family.get()).PermitUncheckedError();
  }
}

absl::StatusOr<std::optional<std::string>> Database::Get(Table table, std::string_view key) const {
  std::string value;
  const Family family = (*state_)[table];
  const rocksdb::Status status = state_->db->Get({}, family.get(), key, &value);
  if (status.IsNotFound()) return std::nullopt;
  KC_RETURN_IF_ERROR(state_->health->NoteRead(family->GetID(), status));
  return value;
}

absl::Status Database::Write(std::span<const Change> changes) {
  KC_RETURN_IF_ERROR(state_->health->stoppage());
  rocksdb::WriteBatch batch;
  for (const auto& [table, key, value] : changes) {
    const Family family = (*state_)[table];
    KC_RETURN_IF_ERROR(
        Translate(value ? batch.Put(family.get(), key, *value) : batch.Delete(family.get(), key)));
  }
  absl::Status status = Translate(state_->db->Write({}, &batch));
  if (!status.ok()) state_->health->set_stoppage(status);
  return status;
}

absl::Status Database::Scan(Table table, std::string_view start, Visitor visit) const {
  const Family family = (*state_)[table];
  const std::unique_ptr<rocksdb::Iterator> row = state_->NewIterator(family);
  row->Seek(start);
  while (row->Valid() && visit(row->key().ToStringView(), row->value().ToStringView())) row->Next();
  return state_->health->NoteRead(family->GetID(), row->status());
}

absl::Status Database::ScanAll(
    Table table, absl::FunctionRef<void(std::string_view, std::string_view)> visit) const {
  const Family family = (*state_)[table];
  const std::unique_ptr<rocksdb::Iterator> row = state_->NewIterator(family);
  row->SeekToFirst();
  for (Rows rows = ReadRows(*row); !rows.sizes.empty();) {
    std::future<Rows> next = std::async(std::launch::async, ReadRows, std::ref(*row));
    std::string_view rest = rows.bytes;
    for (const auto& [key_size, value_size] : rows.sizes) {
      visit(rest.substr(0, key_size), rest.substr(key_size, value_size));
      rest.remove_prefix(key_size + value_size);
    }
    rows = next.get();
  }
  return state_->health->NoteRead(family->GetID(), row->status());
}

uint64_t Database::NextSequence() const { return state_->db->GetLatestSequenceNumber() + 1; }

std::vector<Segment> Database::Segments() const {
  rocksdb::ColumnFamilyMetaData table;
  state_->db->GetColumnFamilyMetaData((*state_)[Table::kChunks].get(), &table);
  std::vector<Segment> segments;
  for (const rocksdb::LevelMetaData& level : table.levels) {
    for (const rocksdb::SstFileMetaData& file : level.files) {
      segments.push_back(
          {DecodeNumber(file.smallestkey), DecodeNumber(file.largestkey), file.size});
    }
  }
  std::ranges::sort(segments, {}, &Segment::first_id);
  return segments;
}

absl::Status Database::Rewrite(const Segment& segment, std::function<bool(uint64_t)> keep) {
  const std::string first = EncodeNumber(segment.first_id), last = EncodeNumber(segment.last_id);
  const rocksdb::Slice begin = first, end = last;
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  state_->filter.Set(std::move(keep));
  const rocksdb::Status status =
      state_->db->CompactRange(options, (*state_)[Table::kChunks].get(), &begin, &end);
  state_->filter.Set(nullptr);
  return Translate(status);
}

absl::Status Database::Drop(const Segment& segment) {
  const std::string first = EncodeNumber(segment.first_id), last = EncodeNumber(segment.last_id);
  const rocksdb::Slice begin = first, end = last;
  return Translate(
      rocksdb::DeleteFilesInRange(state_->db.get(), (*state_)[Table::kChunks].get(), &begin, &end));
}

std::vector<Table> Database::DamagedTables() const {
  std::vector<Table> damaged;
  for (const Table table : kRowTables) {
    if (state_->health->IsDamaged((*state_)[table]->GetID())) damaged.push_back(table);
  }
  return damaged;
}

absl::StatusOr<std::vector<std::string>> Database::Rebuild(Table table,
                                                           std::vector<std::string> keys) {
  KC_RETURN_IF_ERROR(state_->health->stoppage());
  rocksdb::DB& db = *state_->db;
  const Family original = (*state_)[table];
  const auto [first, second] = kFamilyNames[static_cast<int>(table)];
  const std::string name(original->GetName() == first ? second : first);
  rocksdb::ColumnFamilyHandle* handle = nullptr;
  KC_RETURN_IF_ERROR(Translate(db.CreateColumnFamily(state_->row_options, name, &handle)));
  const Family copy(handle);
  absl::Cleanup give_up = [&] { db.DropColumnFamily(handle).PermitUncheckedError(); };

  rocksdb::WriteOptions unlogged;
  unlogged.disableWAL = true;
  std::vector<std::string> lost;
  std::ranges::sort(keys);
  for (std::string& key : keys) {
    const absl::StatusOr<std::optional<std::string>> row = Get(table, key);
    if (absl::IsDataLoss(row.status())) {
      lost.push_back(std::move(key));
      continue;
    }
    KC_RETURN_IF_ERROR(row.status());
    if (*row) KC_RETURN_IF_ERROR(Translate(db.Put(unlogged, handle, key, **row)));
  }
  KC_RETURN_IF_ERROR(Translate(db.Flush({}, handle)));
  std::move(give_up).Cancel();  // A drop that reports an error may have happened all the same.
  KC_RETURN_IF_ERROR(Translate(db.DropColumnFamily(original.get())));
  const absl::MutexLock lock(&state_->mu);
  state_->tables[static_cast<int>(table)] = copy;
  return lost;
}

absl::Status Database::Resume() {
  if (state_->health->stoppage().ok()) return absl::OkStatus();
  state_->health->set_stoppage(Translate(state_->db->Resume()));
  return state_->health->stoppage();
}

}  // namespace kerncache::store
