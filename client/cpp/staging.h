// Writing a value to disk so that it appears whole or not at all.

#ifndef KERNCACHE_CLIENT_CPP_STAGING_H_
#define KERNCACHE_CLIENT_CPP_STAGING_H_

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "common/descriptor.h"
#include "common/files.h"

namespace kerncache {

// A private directory beside a target, in which a file or a directory is built and from which it is
// renamed into place. Whatever is left in it is removed on destruction. Not thread-safe.
class StagingArea {
 public:
  enum class Content { kFile, kDirectory, kReplacementDirectory };

  StagingArea() = default;
  StagingArea(const StagingArea&) = delete;
  StagingArea& operator=(const StagingArea&) = delete;
  ~StagingArea();

  // Fails if `content` may not take the place of what is at `target`.
  absl::Status Open(const std::filesystem::path& target, Content content);

  // Where to create the file or the directory.
  std::filesystem::path path() const { return directory_ / "value"; }

  absl::Status Publish();

 private:
  std::filesystem::path target_;
  std::filesystem::path directory_;
  Content content_ = Content::kFile;
};

// Turns a value's stream of bytes into its files. Not thread-safe.
//
// Nothing can land outside the target: paths are checked, they are created in a directory that was
// empty, and a value holds no links.
class ValueWriter {
 public:
  absl::Status Open(const std::filesystem::path& target, const FileList& files,
                    bool replace_directory);
  absl::Status Append(std::string_view bytes);
  // Call once every byte has been appended.
  absl::Status Publish();

 private:
  // Closes the current file if it is full, and creates files up to the next one that needs bytes.
  absl::Status Advance();

  StagingArea staging_;
  std::filesystem::path target_;
  FileList files_;
  int next_file_ = 0;
  Descriptor current_;
  uint64_t missing_ = 0;  // From the current file.
};

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_STAGING_H_
