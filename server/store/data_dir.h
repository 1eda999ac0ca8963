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
  struct FreeSpace {
    absl::Status to_write;  // An error if so little is free, or CheckPresent fails.
    bool is_nearly_full;    // Whether less than twice that much is free.
  };

  // Creates the directory if need be, and brings it to the current format. Changes nothing if it is
  // in use or has an unknown format.
  static absl::StatusOr<DataDir> Lock(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path database_path() const { return path_ / "db"; }
  std::filesystem::path live_records_path() const { return path_ / "roster"; }

  // Where to make a database that is to take the place of the current one.
  std::filesystem::path salvage_path() const { return path_ / "salvaging"; }

  // Both databases must be closed. A crash leaves either, whole.
  absl::Status InstallSalvaged() const;

  // Copies the database of another data directory, unless this one's has ever been opened.
  absl::Status CopyIfNew(const std::filesystem::path& other) const;

  // The damaged databases that a daemon of format 1 set aside, and that are not yet repaired,
  // newest first.
  std::vector<std::filesystem::path> DamagedDatabases() const;

  // Renames one of those, so that it is not repaired again.
  absl::StatusOr<std::filesystem::path> MarkRepaired(const std::filesystem::path& damaged) const;

  // The ballast file reserves disk space. Lock() removes it, so that the database opens on a full
  // disk.
  void RestoreBallast() const;

  // UNAVAILABLE once the directory has been removed, moved or emptied. Its open files could still
  // be written then, but all of that would be lost.
  absl::Status CheckPresent() const;

  FreeSpace free_space() const;
  absl::Status CheckFreeSpace() const { return free_space().to_write; }

  uint64_t DatabaseSize() const;

 private:
  DataDir(std::filesystem::path path, Descriptor lock);

  // Returns the format's number, or 0 for a new directory.
  absl::StatusOr<int> ReadFormat() const;
  absl::Status FinishInstalling() const;
  absl::Status MakeDatabaseDirectory() const;

  std::filesystem::path path_;
  Descriptor lock_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_DATA_DIR_H_
