// A second word on which records are current. The database alone cannot say: when it loses a
// record or a deletion, the version below shows through. So a record counts only if its checksum is
// on the roster, and damage to either can cost an entry but never bring one back.
//
//   roster = { checksum }     a number for each place, and 0 for a free one

#ifndef KERNCACHE_SERVER_STORE_ROSTER_H_
#define KERNCACHE_SERVER_STORE_ROSTER_H_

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
class Roster {
 public:
  using Place = uint32_t;
  using Places = absl::flat_hash_map<uint64_t, Place>;  // By checksum.

  // Returns nothing if there is no such file, or it cannot all be read.
  static absl::StatusOr<std::optional<Roster>> Open(const Disk& disk,
                                                    const std::filesystem::path& path);
  static absl::StatusOr<Roster> Create(const Disk& disk, const std::filesystem::path& path,
                                       std::span<const uint64_t> checksums);

  Places places() const;

  // Call before writing the record.
  absl::StatusOr<Place> Add(uint64_t checksum);

  // Needs no free space. After an error, call RetryStrikes.
  absl::Status Strike(Place place);
  absl::Status RetryStrikes();

  // Strikes every place for which `claimed` is not true, and returns how many were in use.
  size_t StrikeAllBut(const std::vector<bool>& claimed);

  size_t size() const { return checksums_.size(); }
  size_t in_use() const { return size() - free_.size() - unstruck_.size(); }
  absl::Status Sync() const { return file_.Sync(); }

 private:
  Roster(Disk::File file, std::string_view bytes);

  absl::Status Write(Place place, uint64_t checksum) const;

  Disk::File file_;
  std::deque<uint64_t> checksums_;
  std::vector<Place> free_;
  std::vector<Place> unstruck_;  // Free in memory, but not yet on disk.
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_ROSTER_H_
