// A file system for the store that fails on demand, and knows what a power cut would take.

#ifndef KERNCACHE_TESTS_SUPPORT_FAULTY_DISK_H_
#define KERNCACHE_TESTS_SUPPORT_FAULTY_DISK_H_

#include <sys/stat.h>

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <random>
#include <sstream>
#include <string>

#include "rocksdb/file_system.h"

namespace kerncache {

inline std::string FileBytes(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

// Thread-safe. Files are real, but syncs are only noted.
class FaultyDisk : public rocksdb::FileSystemWrapper {
 public:
  using Status = rocksdb::IOStatus;
  using Options = const rocksdb::IOOptions&;
  using Debug = rocksdb::IODebugContext*;

  enum Operations { kOpen = 1, kRead = 2, kWrite = 4, kSync = 8, kName = 16, kAll = 31 };

  FaultyDisk() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}
  const char* Name() const override { return "FaultyDisk"; }

  // Lets `spared` more of these operations pass, and fails all later ones. An append that fails
  // still writes half of its bytes.
  void Fail(int operations, int error, int64_t spared = 0) {
    error_ = error;
    spared_ = spared;
    failing_ = operations;
  }
  void Heal() { failing_ = 0; }
  bool has_failed() const { return failing_ != 0 && spared_ < 0; }

  // Takes back any part of what was not synced, and heals. No file may be open.
  void LoseUnsynced(const std::filesystem::path& directory, std::mt19937& random) {
    constexpr size_t kPage = 4096;
    for (const std::filesystem::path& path :
         std::filesystem::recursive_directory_iterator(directory)) {
      const auto noted = synced_sizes_.find(InodeOf(path));
      if (noted == synced_sizes_.end() || !is_regular_file(path)) continue;
      const uint64_t size = file_size(path), synced = noted->second;
      if (size <= synced) continue;
      const uint64_t kept = synced + (random() % 3 == 0 ? 0 : random() % (size - synced + 1));
      std::filesystem::resize_file(path, kept);
      // Some file systems have the new size without the new bytes.
      if (random() % 4 == 0) std::filesystem::resize_file(path, size);
    }
    for (const auto& [path, synced] : synced_bytes_) {
      std::string bytes = FileBytes(path), old = synced;
      old.resize(bytes.size());
      for (size_t page = 0; page < bytes.size(); page += kPage) {
        if (random() % 2 == 0) bytes.replace(page, kPage, old, page, kPage);
      }
      std::ofstream(path) << bytes;
    }
    synced_sizes_.clear();
    synced_bytes_.clear();
    Heal();
  }

  Status NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                         std::unique_ptr<rocksdb::FSWritableFile>* file, Debug debug) override {
    if (Status status = Check(kOpen | kName); !status.ok()) return status;
    const Status opened = target()->NewWritableFile(path, options, file, debug);
    NoteSynced(InodeOf(path), 0);
    return Wrap<Appended>(opened, path, file);
  }

  Status NewRandomRWFile(const std::string& path, const rocksdb::FileOptions& options,
                         std::unique_ptr<rocksdb::FSRandomRWFile>* file, Debug debug) override {
    if (Status status = Check(kOpen); !status.ok()) return status;
    NoteSyncedBytes(path);
    return Wrap<Overwritten>(target()->NewRandomRWFile(path, options, file, debug), path, file);
  }

  Status NewRandomAccessFile(const std::string& path, const rocksdb::FileOptions& options,
                             std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                             Debug debug) override {
    if (Status status = Check(kOpen); !status.ok()) return status;
    return Wrap<Readable>(target()->NewRandomAccessFile(path, options, file, debug), path, file);
  }

  Status DeleteFile(const std::string& path, Options options, Debug debug) override {
    const Status status = Check(kName);
    return status.ok() ? target()->DeleteFile(path, options, debug) : status;
  }

  Status RenameFile(const std::string& from, const std::string& to, Options options,
                    Debug debug) override {
    const Status status = Check(kName);
    return status.ok() ? target()->RenameFile(from, to, options, debug) : status;
  }

 private:
  template <typename Wrapper>
  struct Watched : Wrapper {
    Watched(auto file, FaultyDisk* disk, std::string path)
        : Wrapper(std::move(file)), disk(*disk), path(std::move(path)) {}

    FaultyDisk& disk;
    const std::string path;
  };

  struct Appended : Watched<rocksdb::FSWritableFileOwnerWrapper> {
    using Watched::Watched;

    Status Append(const rocksdb::Slice& data, Options options, Debug debug) override {
      const Status status = disk.Check(kWrite);
      const rocksdb::Slice part(data.data(), status.ok() ? data.size() : data.size() / 2);
      size += part.size();
      const Status written = target()->Append(part, options, debug);
      return status.ok() ? written : status;
    }
    Status Append(const rocksdb::Slice& data, Options options, const rocksdb::DataVerificationInfo&,
                  Debug debug) override {
      return Append(data, options, debug);
    }
    Status Sync(Options, Debug) override {
      const uint64_t written = size;
      Status status = disk.Check(kSync);
      if (status.ok()) disk.NoteSynced(inode, written);
      return status;
    }
    Status Fsync(Options options, Debug debug) override { return Sync(options, debug); }

    const ino_t inode = InodeOf(path);
    std::atomic<uint64_t> size = 0;
  };

  struct Overwritten : Watched<rocksdb::FSRandomRWFileOwnerWrapper> {
    using Watched::Watched;

    Status Write(uint64_t offset, const rocksdb::Slice& data, Options options,
                 Debug debug) override {
      const Status status = disk.Check(kWrite);
      return status.ok() ? FSRandomRWFileWrapper::Write(offset, data, options, debug) : status;
    }
    Status Sync(Options, Debug) override {
      Status status = disk.Check(kSync);
      if (status.ok()) disk.NoteSyncedBytes(path);
      return status;
    }
  };

  struct Readable : Watched<rocksdb::FSRandomAccessFileOwnerWrapper> {
    using Watched::Watched;

    Status Read(uint64_t offset, size_t size, Options options, rocksdb::Slice* result,
                char* scratch, Debug debug) const override {
      const Status status = disk.Check(kRead);
      return status.ok() ? target()->Read(offset, size, options, result, scratch, debug) : status;
    }
  };

  template <typename Wrapper>
  Status Wrap(Status opened, const std::string& path, auto* file) {
    if (opened.ok()) *file = std::make_unique<Wrapper>(std::move(*file), this, path);
    return opened;
  }

  Status Check(int operation) {
    if ((failing_ & operation) == 0 || spared_-- > 0) return Status::OK();
    return error_ == ENOSPC ? Status::NoSpace("injected", std::strerror(error_))
                            : Status::IOError("injected", std::strerror(error_));
  }

  // Names change, and a salvage gives old files the names of others.
  static ino_t InodeOf(const std::string& path) {
    struct stat status {};
    stat(path.c_str(), &status);
    return status.st_ino;
  }

  void NoteSynced(ino_t file, uint64_t size) {
    const std::lock_guard lock(mu_);
    synced_sizes_[file] = size;
  }

  void NoteSyncedBytes(const std::string& path) {
    const std::lock_guard lock(mu_);
    synced_bytes_[path] = FileBytes(path);
  }

  std::atomic<int> failing_ = 0;
  std::atomic<int> error_ = 0;
  std::atomic<int64_t> spared_ = 0;
  std::mutex mu_;
  std::map<ino_t, uint64_t> synced_sizes_;           // Of the files that only grow.
  std::map<std::string, std::string> synced_bytes_;  // Of the others.
};

}  // namespace kerncache

#endif  // KERNCACHE_TESTS_SUPPORT_FAULTY_DISK_H_
