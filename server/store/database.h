// RocksDB, behind the few operations that the store needs.

#ifndef KERNCACHE_SERVER_STORE_DATABASE_H_
#define KERNCACHE_SERVER_STORE_DATABASE_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/store/disk.h"

namespace kerncache::store {

enum class Table {
  kEntries,  // Row key to record.
  kUses,     // Row key to last use and hits.
  kChunks,   // Chunk id to chunk.
  kUnsent,   // Row key to the upload or deletion that is pending in the remote tier.
};

inline constexpr Table kRowTables[] = {Table::kEntries, Table::kUses, Table::kUnsent};

// A file of the chunk table, or several neighbouring ones. Chunk ids only grow, so the files never
// overlap, and RocksDB has no reason to rewrite them unless it is told to.
struct Segment {
  uint64_t first_id;
  uint64_t last_id;
  uint64_t size;

  bool Overlaps(const Segment& other) const {
    return first_id <= other.last_id && other.first_id <= last_id;
  }
};

inline constexpr Segment kAllChunks = {0, UINT64_MAX};

// `segments` are in order of their ids.
bool Covers(const std::vector<Segment>& segments, uint64_t id);

// Thread-safe, but a visitor must not call the database. Damage is reported as DATA_LOSS, and a
// full disk as RESOURCE_EXHAUSTED. While it is being opened again, calls wait.
class Database {
 public:
  struct Options {
    std::filesystem::path path;
    Disk disk = Disk();
    int max_open_files = 512;
  };

  enum class Access { kRead, kWrite };

  struct Change {
    Table table;
    std::string key;
    std::optional<std::string> value;  // None deletes the row.
  };

  struct SegmentFile {
    std::filesystem::path path;
    Segment segment;
  };

  // The size of a segment that was just written.
  static constexpr uint64_t kSegmentSize = 16 << 20;

  // Whether a file of a database is a table or a log.
  static bool HoldsRows(const std::filesystem::path& file);

  // Returns nothing for a table file of another table. Checks every block if the segment overlaps
  // one of `suspects`, and else only its ends.
  static absl::StatusOr<std::optional<Segment>> InspectSegment(
      const Disk& disk, const std::filesystem::path& file, const std::vector<Segment>& suspects);

  // Starts closed.
  explicit Database(Options options);
  ~Database();

  const Options& options() const { return options_; }

  // Opens the database, or opens it again. Reading changes no file, unless the directory is new.
  absl::Status Open(Access access);

  // Opens a new database that starts with these segments, which do not overlap.
  absl::Status Create(const std::vector<SegmentFile>& segments);

  // Closes the database, lets `work` put another in its place, and opens whichever is there then.
  absl::Status Replace(absl::FunctionRef<absl::Status()> work);

  absl::StatusOr<std::optional<std::string>> Get(Table table, std::string_view key) const;

  // Makes all changes or none. They outlive the process at once, and the machine after Sync.
  absl::Status Write(std::span<const Change> changes);
  absl::Status Sync();

  // Writes a row without logging it, so that it lasts only after Flush.
  absl::Status Fill(Table table, std::string_view key, std::string_view value);
  absl::Status Flush(Table table);

  // Visits rows in order, from the first at or after `start`, until `visit` returns false.
  using Visitor = absl::FunctionRef<bool(std::string_view key, std::string_view value)>;
  absl::Status Scan(Table table, std::string_view start, Visitor visit) const;

  // Visits every row in order, while a second thread reads the next ones.
  absl::Status ScanAll(
      Table table,
      absl::FunctionRef<void(std::string_view key, std::string_view value)> visit) const;

  // An id above that of every chunk so far, in this process or an earlier one.
  uint64_t NextChunkId() const;

  // In order of their ids.
  std::vector<Segment> Segments() const;

  // Rewrites a segment with only the chunks that `keep` accepts. One call at a time.
  absl::Status Rewrite(const Segment& segment, std::function<bool(uint64_t id)> keep);

  // Deletes a segment without reading it.
  absl::Status Drop(const Segment& segment);

  // The first damage that a read or a compaction has met since the last Replace, or OK. RocksDB
  // cannot compact a damaged table, and would in time stop all writes to wait for that.
  absl::Status damage() const;

  // The chunks among which there is damage.
  std::vector<Segment> suspects() const;

  // Records damage that the caller has detected.
  void NoteDamage(std::optional<Segment> chunks = std::nullopt);

  // After a failed write RocksDB refuses all others. This tries to lift that, if need be.
  absl::Status Resume();

 private:
  class Health;
  struct Instance;

  absl::Status OpenLocked(Access access) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status OpenAsFarAsPossible() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  absl::Status CheckOpen() const ABSL_SHARED_LOCKS_REQUIRED(mu_);

  const Options options_;
  const std::shared_ptr<Health> health_;
  mutable absl::Mutex mu_;
  std::unique_ptr<Instance> open_ ABSL_GUARDED_BY(mu_);  // Null while closed.
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_DATABASE_H_
