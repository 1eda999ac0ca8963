// The files of a directory that several nodes share. Every method blocks for as long as the file
// system does, so DirectoryStore calls them through TimedCalls.
//
// It takes no lock, and relies only on exclusive creation, hard links and renaming. A file system
// may cache that a name is absent, give stale handles, and take times from each writer's clock.

#ifndef KERNCACHE_SERVER_REMOTE_DIRECTORY_DIRECTORY_H_
#define KERNCACHE_SERVER_REMOTE_DIRECTORY_DIRECTORY_H_

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/descriptor.h"
#include "server/remote/directory/timed_calls.h"

namespace kerncache::remote {

// A value that holds no descriptor, and so may be copied to any thread. Names are relative to the
// root. Every error is FAILED_PRECONDITION.
class Directory {
 public:
  struct File {
    std::string name;
    uint64_t size = 0;
    absl::Time modified;
  };

  struct Part {
    std::string bytes;
    uint64_t file_size = 0;
    absl::Time modified;
  };

  struct ReadOptions {
    uint64_t offset = 0;
    size_t limit = 4096;
    // Whether to get past this node's cache of the name, at the price of a few more calls.
    bool revalidate = false;
    // A file that was last modified before this gets the current time, to mark it as in use.
    absl::Time touch_before = absl::InfinitePast();
  };

  // Creates the root if need be. With `is_personal`, refuses one that others own or may write.
  // Otherwise new files are open to whoever may write the root.
  static absl::StatusOr<Directory> Open(const std::filesystem::path& root, bool is_personal);

  // Returns the secret that is kept here, which it makes if there is none or it is damaged. Refuses
  // one that another user owns or may read.
  absl::StatusOr<std::string> LoadSecret() const;

  // Writes a file and removes it. Returns the file system's time.
  absl::StatusOr<absl::Time> TestWriting() const;

  // Returns nothing unless the name is a regular file's.
  absl::StatusOr<std::optional<Part>> Read(const std::string& name,
                                           const ReadOptions& options) const;

  // Makes a new file, and the directories below the root that it needs. Returns false if the name
  // is taken. A reader may see the file before it is whole.
  absl::StatusOr<bool> Create(const std::string& name, std::string_view bytes) const;
  absl::Status WriteAt(const std::string& name, uint64_t offset, std::string_view bytes) const;
  absl::Status Rename(const std::string& from, const std::string& to) const;

  // An absent file is no error.
  absl::Status Remove(const std::string& name) const;
  void RemoveIfEmpty(const std::string& directory) const;

  // The names in one directory, which may be absent.
  absl::StatusOr<std::vector<std::string>> Names(const std::string& directory) const;

  // The regular files under a directory, whose name ends with '/'. Follows no link.
  absl::StatusOr<std::vector<File>> Walk(const std::string& directory,
                                         const TimedCalls::Heartbeat& beat) const;

  // A name under which to write a file before it is renamed to `name`.
  static std::string TemporaryName(const std::string& name);
  static constexpr std::string_view kTemporaryMark = ".tmp-";

 private:
  Directory(std::filesystem::path root, mode_t mode) : root_(std::move(root)), mode_(mode) {}

  // These return as the system's calls do, with the cause in errno.
  Descriptor OpenFile(const std::string& name, int flags) const;
  bool MakeDirectories(const std::filesystem::path& name) const;

  void Revalidate(const std::filesystem::path& name) const;
  absl::Status MakeSecret(bool replaces) const;

  std::filesystem::path root_;
  mode_t mode_;  // Of new directories.
};

// Calls `step` with each number below `count`, on several threads, until it returns false. A file
// server answers many requests in the time of one.
void ForEachInParallel(size_t count, const std::function<bool(size_t)>& step);

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_DIRECTORY_DIRECTORY_H_
