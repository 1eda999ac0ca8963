#include "server/store/database.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <future>

#include "absl/time/clock.h"
#include "common/descriptor.h"
#include "common/status.h"
#include "common/units.h"
#include "rocksdb/cache.h"
#include "rocksdb/compaction_filter.h"
#include "rocksdb/convenience.h"
#include "rocksdb/db.h"
#include "rocksdb/filter_policy.h"
#include "rocksdb/sst_file_reader.h"
#include "rocksdb/table.h"
#include "rocksdb/version.h"
#include "server/store/encoding.h"

namespace kerncache::store {
namespace {

// In the order of `Table`.
constexpr std::array<const char*, 4> kFamilyNames = {"entries", "uses", "chunks", "unsent"};
constexpr char kChunkFamily[] = "chunks";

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

rocksdb::DBOptions DatabaseOptions(const Database::Options& ours) {
  rocksdb::DBOptions options;
  options.env = ours.disk.env();
  // Damage in a log is an error, and not the end of it.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  // Files are opened when first read. Each shard of their cache would round the limit up.
  options.max_open_files = ours.max_open_files;
  options.table_cache_numshardbits = 2;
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

// The format of RocksDB 7.8, so that builds with any later release can all use one directory.
// raw_reader.cc reads it too.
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

rocksdb::ColumnFamilyOptions ChunkOptions(const ChunkFilter* filter) {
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
  return options;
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

bool HasRowFiles(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::directory_iterator files(path, error);
  return error || std::any_of(begin(files), end(files), Database::HoldsRows);
}

// Opening for writes makes several files, and some builds of RocksDB abort if one cannot be
// written. The room is tried and not asked for, since a quota does not show in the free space.
absl::Status CheckRoomToOpen(const std::filesystem::path& path) {
  const std::filesystem::path trial = path / "room";
  const Descriptor file(open(trial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const int error = file.valid() ? posix_fallocate(file.get(), 0, kMiB) : errno;
  unlink(trial.c_str());
  if (error != ENOSPC && error != EDQUOT) return absl::OkStatus();
  return absl::ResourceExhaustedError("the disk is full: there is no room in " + path.string());
}

}  // namespace

bool Covers(const std::vector<Segment>& segments, uint64_t id) {
  const auto after = std::ranges::upper_bound(segments, id, {}, &Segment::first_id);
  return after != segments.begin() && id <= std::prev(after)->last_id;
}

// Knows whether an error has stopped RocksDB's writes, and what damage has been met.
class Database::Health : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    // One damaged file is no reason to stop.
    const absl::Status status = Translate(*error);
    if (reason == rocksdb::BackgroundErrorReason::kCompaction && absl::IsDataLoss(status)) {
      *error = rocksdb::Status::OK();
    } else {
      set_write_error(status);
    }
  }

  // RocksDB's own recovery can get stuck if writes are tried meanwhile, so Resume replaces it.
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason, rocksdb::Status,
                            bool* automatic) override {
    *automatic = false;
  }

  void OnCompactionCompleted(rocksdb::DB*, const rocksdb::CompactionJobInfo& job) override {
    if (job.compaction_reason == rocksdb::CompactionReason::kManualCompaction) return;
    Note(Translate(job.status),
         job.cf_name == kChunkFamily ? std::optional(kAllChunks) : std::nullopt)
        .IgnoreError();
  }

  // Passes on the outcome of a read, and remembers if it was damage.
  absl::Status Note(absl::Status status, std::optional<Segment> chunks = std::nullopt) {
    constexpr size_t kMaxSuspects = 1000;
    if (!absl::IsDataLoss(status)) return status;
    const absl::MutexLock lock(&mu_);
    damage_.Update(status);
    if (chunks && suspects_.size() < kMaxSuspects) suspects_.push_back(*chunks);
    return status;
  }

  std::pair<absl::Status, std::vector<Segment>> damage() const {
    const absl::MutexLock lock(&mu_);
    return {damage_, suspects_};
  }

  void ForgetDamage() {
    const absl::MutexLock lock(&mu_);
    damage_ = absl::OkStatus();
    suspects_.clear();
  }

  absl::Status write_error() const {
    const absl::MutexLock lock(&mu_);
    return write_error_;
  }

  // A failed write loses no stored data, so it is never reported as DATA_LOSS.
  void set_write_error(const absl::Status& cause) {
    const absl::MutexLock lock(&mu_);
    write_error_ = absl::IsDataLoss(cause) ? absl::InternalError(cause.message()) : cause;
  }

 private:
  mutable absl::Mutex mu_;
  absl::Status write_error_ ABSL_GUARDED_BY(mu_);
  absl::Status damage_ ABSL_GUARDED_BY(mu_);
  std::vector<Segment> suspects_ ABSL_GUARDED_BY(mu_);
};

// RocksDB, from one opening to the closing.
struct Database::Instance {
  using Family = std::unique_ptr<rocksdb::ColumnFamilyHandle>;

  // Opens the column families of `wanted`, and creates them if it may write.
  absl::Status Open(const Options& options, Access access, std::span<const Table> wanted,
                    const std::shared_ptr<Health>& health) {
    rocksdb::DBOptions settings = DatabaseOptions(options);
    settings.listeners.push_back(health);
    std::vector<std::string> existing;
    // If this fails, opening says why.
    rocksdb::DB::ListColumnFamilies(settings, options.path, &existing).PermitUncheckedError();

    const rocksdb::ColumnFamilyOptions rows = RowOptions();
    std::vector<rocksdb::ColumnFamilyDescriptor> families = {
        {rocksdb::kDefaultColumnFamilyName, rows}};
    for (const Table table : wanted) {
      std::string name = kFamilyNames[static_cast<int>(table)];
      // In format 1, a repaired column family has the suffix "-2".
      if (std::ranges::count(existing, name) == 0 &&
          std::ranges::count(existing, name + "-2") > 0) {
        name += "-2";
      }
      families.emplace_back(name, table == Table::kChunks ? ChunkOptions(&filter) : rows);
    }

#if ROCKSDB_MAJOR >= 10
    std::unique_ptr<rocksdb::DB> opened;
#else
    rocksdb::DB* opened = nullptr;
#endif
    std::vector<rocksdb::ColumnFamilyHandle*> handles;
    settings.create_if_missing = settings.create_missing_column_families = access == Access::kWrite;
    KC_RETURN_IF_ERROR(Translate(
        access == Access::kWrite
            ? rocksdb::DB::Open(settings, options.path, families, &handles, &opened)
            : rocksdb::DB::OpenForReadOnly(settings, options.path, families, &handles, &opened)));
    db = std::unique_ptr<rocksdb::DB>(std::exchange(opened, nullptr));
    delete handles.front();
    for (size_t i = 0; i < wanted.size(); ++i) {
      tables[static_cast<int>(wanted[i])].reset(handles[i + 1]);
    }
    return absl::OkStatus();
  }

  rocksdb::ColumnFamilyHandle* family(Table table) const {
    return tables[static_cast<int>(table)].get();
  }

  std::unique_ptr<rocksdb::Iterator> NewIterator(Table table) const {
    rocksdb::ReadOptions options;
    options.fill_cache = false;
    return std::unique_ptr<rocksdb::Iterator>(db->NewIterator(options, family(table)));
  }

  ChunkFilter filter;
  std::unique_ptr<rocksdb::DB> db;
  std::array<Family, kFamilyNames.size()> tables;
};

bool Database::HoldsRows(const std::filesystem::path& file) {
  return file.extension() == ".sst" || file.extension() == ".log";
}

absl::StatusOr<std::optional<Segment>> Database::InspectSegment(
    const Disk& disk, const std::filesystem::path& file, const std::vector<Segment>& suspects) {
  rocksdb::SstFileReader reader({DatabaseOptions({.disk = disk}), ChunkOptions(nullptr)});
  KC_RETURN_IF_ERROR(Translate(reader.Open(file)));
  if (reader.GetTableProperties()->column_family_name != kChunkFamily) return std::nullopt;
  const std::unique_ptr<rocksdb::Iterator> row(reader.NewIterator({}));
  auto id = [&]() -> absl::StatusOr<uint64_t> {
    KC_RETURN_IF_ERROR(Translate(row->status()));
    if (!row->Valid()) return absl::DataLossError("a segment is empty");
    return DecodeNumber(row->key().ToStringView());
  };
  Segment segment{};
  row->SeekToFirst();
  KC_ASSIGN_OR_RETURN(segment.first_id, id());
  row->SeekToLast();
  KC_ASSIGN_OR_RETURN(segment.last_id, id());
  if (std::ranges::any_of(suspects, std::bind_front(&Segment::Overlaps, segment))) {
    KC_RETURN_IF_ERROR(Translate(reader.VerifyChecksum()));
  }
  return segment;
}

Database::Database(Options options)
    : options_(std::move(options)), health_(std::make_shared<Health>()) {}

Database::~Database() {
  // This only spares the next start from replaying the log.
  for (size_t table = 0; table < kFamilyNames.size(); ++table) {
    Flush(static_cast<Table>(table)).IgnoreError();
  }
}

absl::Status Database::Open(Access access) {
  const absl::MutexLock lock(&mu_);
  return OpenLocked(access);
}

absl::Status Database::OpenLocked(Access access) {
  constexpr Table kAllTables[] = {Table::kChunks, Table::kEntries, Table::kUses, Table::kUnsent};
  open_.reset();
  // RocksDB would take a database that lost this file for a new one, and delete the others.
  if (std::error_code error; !std::filesystem::exists(options_.path / "CURRENT", error)) {
    if (HasRowFiles(options_.path)) return absl::DataLossError("the file CURRENT is missing");
    access = Access::kWrite;
  }
  if (access == Access::kWrite) KC_RETURN_IF_ERROR(CheckRoomToOpen(options_.path));
  // From here on, an error in the background counts against the new instance.
  health_->set_write_error(access == Access::kWrite
                               ? absl::OkStatus()
                               : absl::InternalError("the database is open only for reading"));
  auto instance = std::make_unique<Instance>();
  KC_RETURN_IF_ERROR(instance->Open(options_, access, kAllTables, health_));
  open_ = std::move(instance);
  return absl::OkStatus();
}

absl::Status Database::OpenAsFarAsPossible() {
  absl::Status status = health_->Note(OpenLocked(Access::kWrite));
  if (status.ok()) return status;
  OpenLocked(Access::kRead).IgnoreError();
  health_->set_write_error(status);
  return status;
}

absl::Status Database::CheckOpen() const {
  return open_ != nullptr ? absl::OkStatus() : absl::InternalError("the database is not open");
}

absl::Status Database::Create(const std::vector<SegmentFile>& segments) {
  if (segments.empty()) return Open(Access::kWrite);
  auto instance = std::make_unique<Instance>();
  KC_RETURN_IF_ERROR(instance->Open(options_, Access::kWrite, kRowTables, health_));

  // RocksDB hides rows whose sequence numbers are above the last one that it is given, and only the
  // lost MANIFEST had that number. Sequence numbers grow by less than one per microsecond, so the
  // time in microseconds is above them all. Chunk ids start from sequence numbers, so an id above
  // the time shows that the clock was set back.
  const uint64_t now = absl::ToUnixMicros(absl::Now()), last_id = segments.back().segment.last_id;
  const uint64_t last_sequence = now > last_id ? now : last_id + (uint64_t{1} << 32);
  const rocksdb::ColumnFamilyOptions chunks = ChunkOptions(&instance->filter);
  rocksdb::ExportImportFilesMetaData files{.db_comparator_name = chunks.comparator->Name()};
  for (const SegmentFile& segment : segments) {
    // The import removes the name that it is given, and the old database must keep its own.
    const std::filesystem::path link = options_.path / (segment.path.stem().string() + ".link");
    std::error_code error;
    std::filesystem::create_hard_link(segment.path, link, error);
    if (error) std::filesystem::copy_file(segment.path, link, error);
    if (error) return absl::InternalError(link.string() + ": " + error.message());
    rocksdb::LiveFileMetaData& file = files.files.emplace_back();
    file.db_path = options_.path;
    file.name = link.filename();
    file.level = chunks.num_levels - 1;
    file.largest_seqno = last_sequence;
  }
  rocksdb::ColumnFamilyHandle* handle = nullptr;
  KC_RETURN_IF_ERROR(Translate(instance->db->CreateColumnFamilyWithImport(
      chunks, kChunkFamily, {.move_files = true}, files, &handle)));
  instance->tables[static_cast<int>(Table::kChunks)].reset(handle);
  const absl::MutexLock lock(&mu_);
  open_ = std::move(instance);
  return absl::OkStatus();
}

absl::Status Database::Replace(absl::FunctionRef<absl::Status()> work) {
  const absl::MutexLock lock(&mu_);
  open_.reset();
  absl::Status status = work();
  if (status.ok()) {
    health_->ForgetDamage();
    return OpenAsFarAsPossible();
  }
  // At the start, opening for writes could cost files that the next try would save.
  OpenLocked(Access::kRead).IgnoreError();
  health_->set_write_error(status);
  return status;
}

absl::StatusOr<std::optional<std::string>> Database::Get(Table table, std::string_view key) const {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(CheckOpen());
  std::string value;
  const rocksdb::Status status = open_->db->Get({}, open_->family(table), key, &value);
  if (status.ok()) return value;
  if (status.IsNotFound()) return std::nullopt;
  if (table != Table::kChunks) return health_->Note(Translate(status));
  return health_->Note(Translate(status), Segment{DecodeNumber(key), DecodeNumber(key)});
}

absl::Status Database::Write(std::span<const Change> changes) {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(health_->write_error());
  KC_RETURN_IF_ERROR(CheckOpen());
  rocksdb::WriteBatch batch;
  for (const auto& [table, key, value] : changes) {
    rocksdb::ColumnFamilyHandle* family = open_->family(table);
    KC_RETURN_IF_ERROR(
        Translate(value ? batch.Put(family, key, *value) : batch.Delete(family, key)));
  }
  const absl::Status status = Translate(open_->db->Write({}, &batch));
  if (status.ok()) return absl::OkStatus();
  health_->set_write_error(status);
  return health_->write_error();
}

absl::Status Database::Sync() {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(health_->write_error());
  KC_RETURN_IF_ERROR(CheckOpen());
  absl::Status status = Translate(open_->db->SyncWAL());
  if (!status.ok()) health_->set_write_error(status);
  return status;
}

absl::Status Database::Fill(Table table, std::string_view key, std::string_view value) {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(CheckOpen());
  rocksdb::WriteOptions unlogged;
  unlogged.disableWAL = true;
  return Translate(open_->db->Put(unlogged, open_->family(table), key, value));
}

absl::Status Database::Flush(Table table) {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(health_->write_error());
  KC_RETURN_IF_ERROR(CheckOpen());
  rocksdb::FlushOptions at_once;
  at_once.allow_write_stall = true;
  return Translate(open_->db->Flush(at_once, open_->family(table)));
}

absl::Status Database::Scan(Table table, std::string_view start, Visitor visit) const {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(CheckOpen());
  const std::unique_ptr<rocksdb::Iterator> row = open_->NewIterator(table);
  row->Seek(start);
  while (row->Valid() && visit(row->key().ToStringView(), row->value().ToStringView())) row->Next();
  return health_->Note(Translate(row->status()));
}

absl::Status Database::ScanAll(
    Table table, absl::FunctionRef<void(std::string_view, std::string_view)> visit) const {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(CheckOpen());
  const std::unique_ptr<rocksdb::Iterator> row = open_->NewIterator(table);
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
  return health_->Note(Translate(row->status()));
}

uint64_t Database::NextChunkId() const {
  uint64_t last = 0;
  for (const Segment& segment : Segments()) last = std::max(last, segment.last_id);
  const absl::ReaderMutexLock lock(&mu_);
  return 1 + (open_ == nullptr ? last : std::max(last, open_->db->GetLatestSequenceNumber()));
}

std::vector<Segment> Database::Segments() const {
  const absl::ReaderMutexLock lock(&mu_);
  rocksdb::ColumnFamilyMetaData table;
  if (open_ != nullptr) open_->db->GetColumnFamilyMetaData(open_->family(Table::kChunks), &table);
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
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(health_->write_error());
  KC_RETURN_IF_ERROR(CheckOpen());
  const std::string first = EncodeNumber(segment.first_id), last = EncodeNumber(segment.last_id);
  const rocksdb::Slice begin = first, end = last;
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  open_->filter.Set(std::move(keep));
  const rocksdb::Status status =
      open_->db->CompactRange(options, open_->family(Table::kChunks), &begin, &end);
  open_->filter.Set(nullptr);
  return health_->Note(Translate(status), segment);
}

absl::Status Database::Drop(const Segment& segment) {
  const absl::ReaderMutexLock lock(&mu_);
  KC_RETURN_IF_ERROR(CheckOpen());
  const std::string first = EncodeNumber(segment.first_id), last = EncodeNumber(segment.last_id);
  const rocksdb::Slice begin = first, end = last;
  absl::Status status = Translate(
      rocksdb::DeleteFilesInRange(open_->db.get(), open_->family(Table::kChunks), &begin, &end));
  if (!status.ok()) health_->set_write_error(status);
  return status;
}

absl::Status Database::damage() const { return health_->damage().first; }

std::vector<Segment> Database::suspects() const { return health_->damage().second; }

void Database::NoteDamage(std::optional<Segment> chunks) {
  health_->Note(absl::DataLossError("it disagrees with the index"), chunks).IgnoreError();
}

// RocksDB's own Resume gives up on many errors, such as any in writing the log.
absl::Status Database::Resume() {
  if (health_->write_error().ok()) return absl::OkStatus();
  const absl::MutexLock lock(&mu_);
  return OpenAsFarAsPossible();
}

}  // namespace kerncache::store
