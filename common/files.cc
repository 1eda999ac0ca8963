#include "common/files.h"

#include <map>
#include <string_view>

#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

constexpr int kMaxFiles = 16384;
constexpr size_t kMaxPathSize = 4095;
constexpr size_t kMaxPathBytes = 2 * kMiB;

absl::Status BadFile(std::string_view path, std::string_view fault) {
  return absl::InvalidArgumentError(fmt::format("the file {} {}", Quote(path), fault));
}

absl::Status CheckPath(const std::string& path) {
  if (path.size() > kMaxPathSize) return BadFile(path, "has a path of more than 4,095 bytes");
  if (path.find('\0') != std::string::npos) return BadFile(path, "has a NUL in its path");
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") {
      return BadFile(path, "needs a relative path without empty, '.' or '..' components");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckTree(const FileList& files) {
  std::map<std::string_view, v1::File::Type> types;
  size_t path_bytes = 0;
  for (const v1::File& file : files) {
    KC_RETURN_IF_ERROR(CheckPath(file.path()));
    if (!types.emplace(file.path(), file.type()).second) {
      return BadFile(file.path(), "is listed twice");
    }
    path_bytes += file.path().size();
  }
  if (path_bytes > kMaxPathBytes) {
    return absl::InvalidArgumentError("the paths of a value may not exceed 2 MiB in all");
  }
  for (const auto& [path, type] : types) {
    if (type == v1::File::DIRECTORY) continue;
    const std::string as_parent = fmt::format("{}/", path);
    const auto next = types.lower_bound(as_parent);
    if (next != types.end() && next->first.starts_with(as_parent)) {
      return BadFile(path, fmt::format("is also the directory of {}", Quote(next->first)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> CheckFiles(const FileList& files) {
  if (files.size() > kMaxFiles) {
    return absl::InvalidArgumentError(
        fmt::format("the value has {} files; the limit is {}", files.size(), kMaxFiles));
  }
  if (!IsPlainBytes(files)) KC_RETURN_IF_ERROR(CheckTree(files));

  uint64_t total = 0;
  for (const v1::File& file : files) {
    if (!v1::File::Type_IsValid(file.type())) return BadFile(file.path(), "has an unknown type");
    if (file.type() == v1::File::DIRECTORY && (file.size() != 0 || file.path().empty())) {
      return BadFile(file.path(), "is a directory, so it needs a path and no size");
    }
    if (file.size() > kMaxValueSize - total) {
      return absl::InvalidArgumentError("the value is larger than the limit of 4 GiB");
    }
    total += file.size();
  }
  return total;
}

}  // namespace kerncache
