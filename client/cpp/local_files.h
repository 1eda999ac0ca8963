// Reading the files that a caller wants stored.

#ifndef KERNCACHE_CLIENT_CPP_LOCAL_FILES_H_
#define KERNCACHE_CLIENT_CPP_LOCAL_FILES_H_

#include <cerrno>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/client.h"

namespace kerncache {

// Returns "cannot ACTION 'PATH': cause". A path that the caller got wrong is INVALID_ARGUMENT, and
// never NOT_FOUND, which would read as a miss.
absl::Status FileError(std::string_view action, const std::filesystem::path& path,
                       int error = errno);

// Returns where `file` is when its value is at `root`.
std::filesystem::path PathOf(const std::filesystem::path& root, const v1::File& file);

// Describes the file or directory at `root` as a value's files, sorted by path.
absl::StatusOr<std::vector<v1::File>> ListFiles(const std::filesystem::path& root);

// Passes the bytes of `files` to `sink`. ABORTED if one changes meanwhile.
absl::Status ReadFiles(const std::filesystem::path& root, std::span<const v1::File> files,
                       ByteSink sink);

absl::StatusOr<std::string> ReadSmallFile(const std::filesystem::path& path);

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_LOCAL_FILES_H_
