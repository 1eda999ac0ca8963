#include "server/store/database.h"

#include <algorithm>
#include <cstring>

#include "absl/synchronization/mutex.h"
#include "common/status.h"
#include "common/units.h"
#include "rocksdb/cache.h"
#include "rocksdb/compaction_filter.h"
#include "rocksdb/convenience.h"
#include "rocksdb/db.h"
#include "rocksdb/filter_policy.h"
#include "rocksdb/table.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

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

// Knows whether an error has stopped RocksDB's writes.
class Stoppage : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    // One damaged file is no reason to stop.
    if (reason == rocksdb::BackgroundErrorReason::kCompaction && error->IsCorruption()) {
      *error = rocksdb::Status::OK();
    } else {
      Set(Translate(*error));
    }
  }

  // RocksDB's own recovery can get stuck if writes are tried meanwhile, so Resume replaces it.
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason, rocksdb::Status,
                            bool* automatic) override {
    *automatic = false;
  }

  absl::Status cause() const {
    const absl::MutexLock lock(&mu_);
    return cause_;
  }

  void Set(absl::Status cause) {
    const absl::MutexLock lock(&mu_);
    cause_ = std::move(cause);
  }

 private:
  mutable absl::Mutex mu_;
  absl::Status cause_ ABSL_GUARDED_BY(mu_);
};

rocksdb::DBOptions DatabaseOptions() {
  rocksdb::DBOptions options;
  options.create_if_missing = true;
  options.create_missing_column_families = true;
  // Files are opened when first read, so a damaged segment costs only its own chunks.
  options.max_open_files = 512;
  options.skip_checking_sst_file_sizes_on_db_open = true;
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

// In the order of `Table`.
std::vector<rocksdb::ColumnFamilyDescriptor> TableOptions(const ChunkFilter* filter) {
  rocksdb::BlockBasedTableOptions row_files;
  row_files.block_cache = rocksdb::NewLRUCache(16 * kMiB);
  row_files.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::ColumnFamilyOptions rows;
  rows.table_factory.reset(rocksdb::NewBlockBasedTableFactory(row_files));
  rows.compression = rocksdb::kLZ4Compression;
  rows.write_buffer_size = 8 * kMiB;
  rows.target_file_size_base = 8 * kMiB;
  rows.max_bytes_for_level_base = 32 * kMiB;
  rows.level_compaction_dynamic_level_bytes = true;

  rocksdb::BlockBasedTableOptions chunk_files;
  chunk_files.no_block_cache = true;
  rocksdb::ColumnFamilyOptions chunks;
  chunks.table_factory.reset(rocksdb::NewBlockBasedTableFactory(chunk_files));
  chunks.compression = rocksdb::kNoCompression;
  chunks.compaction_filter = filter;
  chunks.write_buffer_size = Database::kSegmentSize;
  chunks.target_file_size_base = 2 * Database::kSegmentSize;
  // A new segment overlaps nothing, so it moves to the last level without being copied.
  chunks.num_levels = 2;
  chunks.level0_file_num_compaction_trigger = 1;
  chunks.level_compaction_dynamic_level_bytes = false;
  chunks.ttl = 0;
  chunks.periodic_compaction_seconds = 0;

  return {{rocksdb::kDefaultColumnFamilyName, rows},
          {"uses", rows},
          {"chunks", chunks},
          {"unsent", rows}};
}

}  // namespace

struct Database::State {
  rocksdb::ColumnFamilyHandle* operator[](Table table) const {
    return tables[static_cast<int>(table)];
  }

  ChunkFilter filter;
  const std::shared_ptr<Stoppage> stoppage = std::make_shared<Stoppage>();
  std::unique_ptr<rocksdb::DB> db;
  std::vector<rocksdb::ColumnFamilyHandle*> tables;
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
  options.listeners.push_back(state->stoppage);
  rocksdb::DB* db = nullptr;
  const rocksdb::Status status =
      rocksdb::DB::Open(options, path.string(), TableOptions(&state->filter), &state->tables, &db);
  if (!status.ok()) return Translate(status);
  state->db.reset(db);
  return std::unique_ptr<Database>(new Database(std::move(state)));
}

absl::Status Database::Repair(const std::filesystem::path& path) {
  return Translate(rocksdb::RepairDB(path.string(), DatabaseOptions(), TableOptions(nullptr)));
}

Database::Database(std::unique_ptr<State> state) : state_(std::move(state)) {}

Database::~Database() {
  // This only spares the next start from replaying the log.
  state_->db->Flush(rocksdb::FlushOptions(), state_->tables).PermitUncheckedError();
  for (rocksdb::ColumnFamilyHandle* table : state_->tables) {
    state_->db->DestroyColumnFamilyHandle(table).PermitUncheckedError();
  }
}

absl::StatusOr<std::optional<std::string>> Database::Get(Table table, std::string_view key) const {
  std::string value;
  const rocksdb::Status status = state_->db->Get({}, (*state_)[table], key, &value);
  if (status.IsNotFound()) return std::nullopt;
  if (!status.ok()) return Translate(status);
  return value;
}

absl::Status Database::Write(std::span<const Change> changes) {
  KC_RETURN_IF_ERROR(state_->stoppage->cause());
  rocksdb::WriteBatch batch;
  for (const auto& [table, key, value] : changes) {
    const rocksdb::Status status =
        value ? batch.Put((*state_)[table], key, *value) : batch.Delete((*state_)[table], key);
    if (!status.ok()) return Translate(status);
  }
  absl::Status status = Translate(state_->db->Write({}, &batch));
  if (!status.ok()) state_->stoppage->Set(status);
  return status;
}

absl::Status Database::Scan(Table table, std::string_view start, Visitor visit) const {
  rocksdb::ReadOptions options;
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> row(state_->db->NewIterator(options, (*state_)[table]));
  row->Seek(start);
  while (row->Valid() && visit(row->key().ToStringView(), row->value().ToStringView())) row->Next();
  return Translate(row->status());
}

uint64_t Database::NextSequence() const { return state_->db->GetLatestSequenceNumber() + 1; }

std::vector<Segment> Database::Segments() const {
  rocksdb::ColumnFamilyMetaData table;
  state_->db->GetColumnFamilyMetaData((*state_)[Table::kChunks], &table);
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
      state_->db->CompactRange(options, (*state_)[Table::kChunks], &begin, &end);
  state_->filter.Set(nullptr);
  return Translate(status);
}

absl::Status Database::Drop(const Segment& segment) {
  const std::string first = EncodeNumber(segment.first_id), last = EncodeNumber(segment.last_id);
  const rocksdb::Slice begin = first, end = last;
  return Translate(
      rocksdb::DeleteFilesInRange(state_->db.get(), (*state_)[Table::kChunks], &begin, &end));
}

absl::Status Database::Resume() {
  if (state_->stoppage->cause().ok()) return absl::OkStatus();
  state_->stoppage->Set(Translate(state_->db->Resume()));
  return state_->stoppage->cause();
}

}  // namespace kerncache::store
