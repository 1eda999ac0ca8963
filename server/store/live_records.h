// Lists the checksums of live records, so that a lost write cannot revive an old value. When the
// database loses a record or a deletion, it returns the previous version. So a record counts only
// if its checksum is listed here: damage to either side can lose an entry, but never bring one
// back. The file is named `roster`.
//
//   roster = { checksum }     a number for each position, and 0 for a free one

#ifndef KERNCACHE_SERVER_STORE_LIVE_RECORDS_H_
#define KERNCACHE_SERVER_STORE_LIVE_RECORDS_H_

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/store/disk.h"

namespace kerncache::store {

// Not thread-safe, apart from Sync.
class LiveRecords {
 public:
  using Position = uint32_t;
  using Positions = absl::flat_hash_map<uint64_t, Position>;  // By checksum.

  // Returns nothing if there is no such file, or it cannot all be read.
  static absl::StatusOr<std::optional<LiveRecords>> Open(const Disk& disk,
                                                         const std::filesystem::path& path);
  static absl::StatusOr<LiveRecords> Create(const Disk& disk, const std::filesystem::path& path,
                                            std::span<const uint64_t> checksums);

  Positions positions() const;

  // Call before writing the record.
  absl::StatusOr<Position> Add(uint64_t checksum);

  // Needs no free space. After an error, call RetryRemovals.
  absl::Status Remove(Position position);
  absl::Status RetryRemovals();

  // Frees every position for which `has_record` is false, and returns how many of them were in use.
  size_t RemoveAllBut(const std::vector<bool>& has_record);

  size_t size() const { return checksums_.size(); }
  size_t in_use() const { return size() - free_.size() - pending_removals_.size(); }
  absl::Status Sync() const { return file_.Sync(); }

 private:
  LiveRecords(Disk::File file, std::string_view bytes);

  absl::Status Write(Position position, uint64_t checksum) const;

  Disk::File file_;
  std::deque<uint64_t> checksums_;
  std::vector<Position> free_;
  std::vector<Position> pending_removals_;  // Free in memory, but not yet on disk.
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_LIVE_RECORDS_H_
