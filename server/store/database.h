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

namespace kerncache::store {

enum class Table {
  kEntries,  // Row key to record.
  kUses,     // Row key to last use and hits.
  kChunks,   // Chunk id to chunk.
  kUnsent,   // Row key to nothing.
};

inline constexpr Table kRowTables[] = {Table::kEntries, Table::kUses, Table::kUnsent};

// A file of the chunk table, or several neighbouring ones. Chunk ids only grow, so the files never
// overlap, and RocksDB has no reason to rewrite them unless it is told to.
struct Segment {
  uint64_t first_id;
  uint64_t last_id;
  uint64_t size;
};

// Thread-safe. Damage is reported as DATA_LOSS, and a full disk as RESOURCE_EXHAUSTED.
class Database {
 public:
  struct Change {
    Table table;
    std::string key;
    std::optional<std::string> value;  // None deletes the row.
  };

  // The size of a segment that was just written.
  static constexpr uint64_t kSegmentSize = 16 << 20;

  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::filesystem::path& path);

  // Rebuilds a closed database from whichever of its files can be read.
  static absl::Status Repair(const std::filesystem::path& path);

  ~Database();

  absl::StatusOr<std::optional<std::string>> Get(Table table, std::string_view key) const;

  // Makes all changes or none. They outlive the process at once, and the machine a little later.
  absl::Status Write(std::span<const Change> changes);

  // Visits rows in order, from the first at or after `start`, until `visit` returns false.
  using Visitor = absl::FunctionRef<bool(std::string_view key, std::string_view value)>;
  absl::Status Scan(Table table, std::string_view start, Visitor visit) const;

  // Visits every row in order, while a second thread reads the next ones.
  absl::Status ScanAll(
      Table table,
      absl::FunctionRef<void(std::string_view key, std::string_view value)> visit) const;

  // A number above that of every write so far, in this process or an earlier one.
  uint64_t NextSequence() const;

  // In order of their ids.
  std::vector<Segment> Segments() const;

  // Rewrites a segment with only the chunks that `keep` accepts. One call at a time.
  absl::Status Rewrite(const Segment& segment, std::function<bool(uint64_t id)> keep);

  // Deletes a segment without reading it.
  absl::Status Drop(const Segment& segment);

  // The row tables in which a read or a compaction has met damage. RocksDB cannot compact such a
  // table, and would in time stop all writes to wait for that.
  std::vector<Table> DamagedTables() const;

  // Replaces a table by a copy of those of `keys` that can be read, and returns the others. Reads
  // may run meanwhile, but not writes.
  absl::StatusOr<std::vector<std::string>> Rebuild(Table table, std::vector<std::string> keys);

  // After a failed write RocksDB refuses all others. This tries to lift that, if need be.
  absl::Status Resume();

 private:
  struct State;

  explicit Database(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_DATABASE_H_
