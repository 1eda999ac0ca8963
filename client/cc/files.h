// The files that a compile reads and writes.

#ifndef KERNCACHE_CLIENT_CC_FILES_H_
#define KERNCACHE_CLIENT_CC_FILES_H_

#include <sys/stat.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace kerncache::cc {

using Stat = struct stat;
using FileId = std::pair<dev_t, ino_t>;

// Follows links. Returns nothing if there is no such file.
std::optional<Stat> StatOf(const std::string& path);

inline FileId IdOf(const Stat& stat) { return {stat.st_dev, stat.st_ino}; }

// Replaces `content`, whose memory is used again.
absl::Status ReadFile(const std::string& path, std::string& content);

bool WriteAll(int descriptor, std::string_view content);

// The file appears whole or not at all.
absl::Status ReplaceFile(const std::string& path, std::string_view content);

// 16 bytes. A compile can read 50 MB of headers, for which SHA-256 would take longer than a hit.
std::string Digest(std::string_view content);
std::string HexDigest(std::string_view content);
absl::StatusOr<std::string> DigestOfFile(const std::string& path);

// Both keep a path's spelling, since ".." after a link is not the directory before it.
std::string DirectoryOf(std::string_view path);
std::string Join(std::string_view directory, std::string_view name);

std::string_view BaseName(std::string_view path);

// Without "." and needless slashes. The current directory becomes "".
std::string Normalize(std::string_view path);

// Absolute, and without links as far as it exists.
std::string RealPath(const std::string& path);

// Whether `path` is `directory` or lies below it, as both are spelled.
bool IsWithin(std::string_view path, std::string_view directory);

// Faster than find(), which matters for whole files.
bool Contains(std::string_view text, std::string_view part);

// An empty file in TMPDIR, removed with this object.
class TemporaryFile {
 public:
  static absl::StatusOr<TemporaryFile> Create(std::string_view suffix);
  TemporaryFile(TemporaryFile&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  ~TemporaryFile();

  const std::string& path() const { return path_; }

 private:
  explicit TemporaryFile(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_FILES_H_
