#include "client/cpp/staging.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "client/cpp/local_files.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

namespace fs = std::filesystem;
using Content = StagingArea::Content;

absl::Status TargetConflict(const fs::path& target, std::string_view what) {
  return absl::AlreadyExistsError(fmt::format("'{}' {}", Printable(target.native()), what));
}

absl::Status CheckTarget(const fs::path& target, Content content) {
  std::error_code ignored;
  const fs::file_status found = fs::status(target, ignored);
  if (!fs::exists(found)) return absl::OkStatus();
  if (content == Content::kFile) {
    if (fs::is_regular_file(found)) return absl::OkStatus();
    return TargetConflict(target, "is not a file, so a file cannot replace it");
  }
  if (!fs::is_directory(found)) {
    return TargetConflict(target, "is not a directory, so a directory cannot replace it");
  }
  if (content == Content::kDirectory && !fs::is_empty(target, ignored)) {
    return TargetConflict(target, "is not empty");
  }
  return absl::OkStatus();
}

absl::Status MakeDirectories(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? FileError("create", path, error.value()) : absl::OkStatus();
}

}  // namespace

StagingArea::~StagingArea() {
  std::error_code ignored;
  if (!directory_.empty()) fs::remove_all(directory_, ignored);
}

absl::Status StagingArea::Open(const fs::path& target, Content content) {
  content_ = content;
  // A link that the caller names is followed, so that what it points to is replaced.
  std::error_code error;
  target_ = fs::absolute(target, error);
  if (!error) target_ = fs::weakly_canonical(target_, error);
  if (error) return FileError("write", target, target.empty() ? ENOENT : error.value());
  if (!target_.has_filename()) {
    if (content == Content::kFile) return FileError("write", target, EISDIR);
    target_ = target_.parent_path();
  }
  KC_RETURN_IF_ERROR(CheckTarget(target_, content));
  KC_RETURN_IF_ERROR(MakeDirectories(target_.parent_path()));

  std::string directory = target_.parent_path() / ".kerncache-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) return FileError("write in", target_.parent_path());
  directory_ = directory;
  return absl::OkStatus();
}

absl::Status StagingArea::Publish() {
  if (std::rename(path().c_str(), target_.c_str()) == 0) return absl::OkStatus();
  if (errno != ENOTEMPTY && errno != EEXIST) return FileError("replace", target_);
  if (content_ != Content::kReplacementDirectory) return TargetConflict(target_, "is not empty");
  if (renameat2(AT_FDCWD, path().c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    return FileError("swap a new directory for", target_);
  }
  return absl::OkStatus();
}

absl::Status ValueWriter::Open(const fs::path& target, const FileList& files,
                               bool replace_directory) {
  KC_RETURN_IF_ERROR(CheckFiles(files).status());
  target_ = target;
  files_ = files;
  if (IsPlainBytes(files)) {
    KC_RETURN_IF_ERROR(staging_.Open(target, Content::kFile));
  } else {
    KC_RETURN_IF_ERROR(staging_.Open(
        target, replace_directory ? Content::kReplacementDirectory : Content::kDirectory));
    KC_RETURN_IF_ERROR(MakeDirectories(staging_.path()));
  }
  return Advance();
}

absl::Status ValueWriter::Advance() {
  while (missing_ == 0) {
    // Network file systems report a full disk only now.
    if (current_.valid() && close(current_.Release()) != 0) return FileError("write", target_);
    if (next_file_ == files_.size()) break;

    const v1::File& file = files_[next_file_++];
    const fs::path path = PathOf(staging_.path(), file);
    if (file.type() == v1::File::DIRECTORY) {
      KC_RETURN_IF_ERROR(MakeDirectories(path));
      continue;
    }
    KC_RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
    const mode_t mode = file.type() == v1::File::EXECUTABLE ? 0777 : 0666;
    current_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (!current_.valid()) return FileError("create", PathOf(target_, file));
    missing_ = file.size();
  }
  return absl::OkStatus();
}

absl::Status ValueWriter::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    if (missing_ == 0) return absl::InternalError("the value has more bytes than its files");
    const size_t size = std::min<uint64_t>(bytes.size(), missing_);
    const ssize_t written = TEMP_FAILURE_RETRY(write(current_.get(), bytes.data(), size));
    if (written < 0) return FileError("write", target_);
    bytes.remove_prefix(written);
    missing_ -= written;
    KC_RETURN_IF_ERROR(Advance());
  }
  return absl::OkStatus();
}

absl::Status ValueWriter::Publish() {
  if (missing_ != 0) return absl::InternalError("the value has fewer bytes than its files");
  return staging_.Publish();
}

}  // namespace kerncache
