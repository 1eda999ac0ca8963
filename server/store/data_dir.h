#ifndef KERNCACHE_SERVER_STORE_DATA_DIR_H_
#define KERNCACHE_SERVER_STORE_DATA_DIR_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace kerncache::store {

// The data directory, locked against other daemons for as long as this object lives. Thread-safe.
class DataDir {
 public:
  // Creates the directory if need be. Changes nothing if it is in use or has an unknown format.
  static absl::StatusOr<DataDir> Claim(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path database_path() const { return path_ / "db"; }

  // Copies the database of another data directory, unless this one's has ever been opened.
  absl::Status CopyIfNew(const std::filesystem::path& other) const;

  // Renames the database, which must be closed, and makes room for a new one.
  absl::StatusOr<std::filesystem::path> SetDatabaseAside() const;

  // The databases that were set aside and not yet repaired, newest first.
  std::vector<std::filesystem::path> DamagedDatabases() const;

  // Renames one of those, so that it is not repaired again.
  absl::StatusOr<std::filesystem::path> MarkRepaired(const std::filesystem::path& damaged) const;

  // The ballast is a file whose removal lets the database open on a full disk.
  void DropBallast() const;
  void RestoreBallast() const;

  // Returns RESOURCE_EXHAUSTED when the disk is so full that nothing more should be stored.
  absl::Status CheckFreeSpace() const;

  // Whether less than twice that much is free.
  bool IsNearlyFull() const;

  uint64_t DatabaseSize() const;

 private:
  DataDir(std::filesystem::path path, Descriptor lock);

  absl::Status CheckFormat() const;
  absl::Status MakeDatabaseDirectory() const;

  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_DATA_DIR_H_
