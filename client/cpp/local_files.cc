#include "client/cpp/local_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "client/cpp/settings.h"
#include "common/descriptor.h"
#include "common/files.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

namespace fs = std::filesystem;

absl::Status CannotStore(const fs::path& path, std::string_view reason) {
  return absl::InvalidArgumentError(
      fmt::format("cannot store {}: it is {}", Quote(path.native()), reason));
}

// Describes what is not itself a directory.
absl::StatusOr<v1::File> DescribeFile(const fs::path& path, const std::string& name) {
  struct stat info {};
  if (stat(path.c_str(), &info) != 0) return FileError("read", path);
  if (S_ISDIR(info.st_mode)) return CannotStore(path, "a link to a directory");
  if (!S_ISREG(info.st_mode)) return CannotStore(path, "a pipe, a socket or a device");
  v1::File file;
  file.set_path(name);
  file.set_size(info.st_size);
  file.set_type((info.st_mode & S_IXUSR) != 0 ? v1::File::EXECUTABLE : v1::File::REGULAR);
  return file;
}

absl::Status Append(v1::File file, FileList& files) {
  *files.Add() = std::move(file);
  // Gives up on a tree that is past the limits without walking all of it.
  constexpr int kCheckInterval = 4096;
  return files.size() % kCheckInterval == 1 ? CheckFiles(files).status() : absl::OkStatus();
}

absl::Status ListDirectory(const fs::path& root, const fs::path& relative, FileList& files) {
  const int listed_before = files.size();
  std::error_code error;
  for (fs::directory_iterator it(root / relative, error), end; !error && it != end;
       it.increment(error)) {
    const fs::path name = relative / it->path().filename();
    KC_RETURN_IF_ERROR(CheckUtf8("the file name", name.native()));
    if (std::error_code ignored; fs::is_directory(it->symlink_status(ignored))) {
      KC_RETURN_IF_ERROR(ListDirectory(root, name, files));
    } else {
      KC_ASSIGN_OR_RETURN(v1::File file, DescribeFile(it->path(), name));
      KC_RETURN_IF_ERROR(Append(std::move(file), files));
    }
  }
  if (error) return FileError("list", root / relative, error.value());
  if (files.size() > listed_before || relative.empty()) return absl::OkStatus();

  v1::File empty_directory;
  empty_directory.set_path(relative);
  empty_directory.set_type(v1::File::DIRECTORY);
  return Append(std::move(empty_directory), files);
}

absl::Status ReadFile(const fs::path& path, uint64_t size, std::span<char> buffer, ByteSink sink) {
  // O_NONBLOCK, in case a pipe has taken the file's place.
  const Descriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat before {};
  if (!fd.valid() || fstat(fd.get(), &before) != 0) return FileError("read", path);

  uint64_t done = 0;
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(read(fd.get(), buffer.data(), buffer.size()));
    if (got < 0) return FileError("read", path);
    done += got;
    if (got == 0 || done > size) break;
    KC_RETURN_IF_ERROR(sink(std::string_view(buffer.data(), got)));
  }

  struct stat after {};
  if (fstat(fd.get(), &after) != 0) return FileError("read", path);
  if (done != size ||
      absl::TimeFromTimespec(before.st_mtim) != absl::TimeFromTimespec(after.st_mtim)) {
    return absl::AbortedError(fmt::format("{} changed while it was read", Quote(path.native())));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FileError(std::string_view action, const fs::path& path, int error) {
  constexpr int kBadPathErrors[] = {ENOENT, ENOTDIR, EISDIR, EACCES, ELOOP, ENAMETOOLONG, EEXIST};
  return {
      std::ranges::count(kBadPathErrors, error) > 0 ? absl::StatusCode::kInvalidArgument
                                                    : absl::StatusCode::kUnknown,
      fmt::format("cannot {} '{}': {}", action, Printable(path.native()), std::strerror(error))};
}

fs::path PathOf(const fs::path& root, const v1::File& file) {
  return file.path().empty() ? root : root / file.path();
}

absl::StatusOr<std::vector<v1::File>> ListFiles(const fs::path& root) {
  if (std::error_code ignored; !fs::is_directory(root, ignored)) {
    KC_ASSIGN_OR_RETURN(const v1::File file, DescribeFile(root, ""));
    return std::vector{file};
  }
  FileList listed;
  KC_RETURN_IF_ERROR(ListDirectory(root, "", listed));
  std::vector<v1::File> files(listed.begin(), listed.end());
  std::sort(files.begin(), files.end(),
            [](const v1::File& a, const v1::File& b) { return a.path() < b.path(); });
  return files;
}

absl::Status ReadFiles(const fs::path& root, std::span<const v1::File> files, ByteSink sink) {
  std::vector<char> buffer(kChunkSize);
  for (const v1::File& file : files) {
    if (file.type() == v1::File::DIRECTORY) continue;
    KC_RETURN_IF_ERROR(ReadFile(PathOf(root, file), file.size(), buffer, sink));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadSmallFile(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return FileError("read", path, error.value());
  if (size > 16 * kMiB) return FileError("read", path, EFBIG);
  std::string text;
  std::vector<char> buffer(64 * kKiB);
  KC_RETURN_IF_ERROR(ReadFile(path, size, buffer, [&](std::string_view bytes) {
    text += bytes;
    return absl::OkStatus();
  }));
  return text;
}

}  // namespace kerncache
