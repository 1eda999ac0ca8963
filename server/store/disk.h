// The store's access to files. RocksDB, LiveRecords and the salvage all go through one
// rocksdb::FileSystem, which tests replace with one that injects faults.

#ifndef KERNCACHE_SERVER_STORE_DISK_H_
#define KERNCACHE_SERVER_STORE_DISK_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rocksdb {
class Env;
class FileSystem;
class FSRandomRWFile;
class Status;
}  // namespace rocksdb

namespace kerncache::store {

// Damage becomes DATA_LOSS, and a full disk RESOURCE_EXHAUSTED.
absl::Status Translate(const rocksdb::Status& status);

// Thread-safe. Copies share the file system.
class Disk {
 public:
  struct Content {
    std::string bytes;        // With zeros in place of what could not be read.
    uint64_t unreadable = 0;  // How many of them that is.
  };

  // A file that is written in place.
  class File {
   public:
    absl::Status Write(uint64_t offset, std::string_view bytes) const;
    absl::Status Sync() const;

   private:
    friend class Disk;

    std::shared_ptr<rocksdb::FSRandomRWFile> file_;
  };

  // Null stands for the real one.
  explicit Disk(const std::shared_ptr<rocksdb::FileSystem>& file_system = nullptr);

  // Reads around bad sectors.
  absl::StatusOr<Content> Read(const std::filesystem::path& path) const;

  // Writes a file whole or not at all, even if the power fails.
  absl::Status Replace(const std::filesystem::path& path, std::string_view bytes) const;

  absl::StatusOr<File> Open(const std::filesystem::path& path) const;

  // Makes the names in a directory outlive a power cut.
  absl::Status SyncDirectory(const std::filesystem::path& path) const;

  rocksdb::Env* env() const { return env_.get(); }

 private:
  std::shared_ptr<rocksdb::Env> env_;
};

}  // namespace kerncache::store

#endif  // KERNCACHE_SERVER_STORE_DISK_H_
