#include "client/cc/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>

#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "client/cpp/local_files.h"
#include "client/cpp/settings.h"
#include "common/descriptor.h"
#include "common/status.h"
#include "fmt/core.h"
#include "xxhash.h"

namespace kerncache::cc {
namespace {

absl::StatusOr<Descriptor> OpenPlainFile(const std::string& path, Stat& status) {
  // Opening a pipe would wait for its writer, and reading it would consume the compiler's input.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid() || fstat(file.get(), &status) != 0) return FileError("read", path);
  if (!S_ISREG(status.st_mode)) return FileError("read", path, EINVAL);
  return file;
}

std::string BytesOf(XXH128_hash_t hash) {
  XXH128_canonical_t digest;
  XXH128_canonicalFromHash(&digest, hash);
  return {std::begin(digest.digest), std::end(digest.digest)};
}

}  // namespace

std::optional<Stat> StatOf(const std::string& path) {
  Stat result;
  if (stat(path.c_str(), &result) != 0) return std::nullopt;
  return result;
}

absl::Status ReadFile(const std::string& path, std::string& content) {
  Stat status;
  KC_ASSIGN_OR_RETURN(const Descriptor file, OpenPlainFile(path, status));
  content.resize(status.st_size);
  for (size_t done = 0; done < content.size();) {
    const ssize_t count = read(file.get(), content.data() + done, content.size() - done);
    if (count <= 0) return FileError("read", path, count == 0 ? EIO : errno);
    done += count;
  }
  return absl::OkStatus();
}

bool WriteAll(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(descriptor, content.data(), content.size()));
    if (count <= 0) return false;
    content.remove_prefix(count);
  }
  return true;
}

absl::Status ReplaceFile(const std::string& path, std::string_view content) {
  const std::string temporary = Join(DirectoryOf(path), ".kerncache-" + NewRunId());
  Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.valid()) return FileError("write", path);
  // NFS reports a full disk only at the close.
  if (WriteAll(file.get(), content) && close(file.Release()) == 0) {
    unlink(path.c_str());  // ext4 starts to write a file to disk when that replaces another.
    if (rename(temporary.c_str(), path.c_str()) == 0) return absl::OkStatus();
  }
  absl::Status failure = FileError("write", path);
  unlink(temporary.c_str());
  return failure;
}

std::string Digest(std::string_view content) {
  return BytesOf(XXH3_128bits(content.data(), content.size()));
}

absl::StatusOr<std::string> DigestOfFile(const std::string& path) {
  Stat status;
  KC_ASSIGN_OR_RETURN(const Descriptor file, OpenPlainFile(path, status));
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(),
                                                                       XXH3_freeState);
  XXH3_128bits_reset(state.get());
  char block[128 << 10];
  for (off_t left = status.st_size; left > 0;) {
    const ssize_t count = read(file.get(), block, std::min<off_t>(sizeof(block), left));
    if (count <= 0) return FileError("read", path, count == 0 ? EIO : errno);
    XXH3_128bits_update(state.get(), block, count);
    left -= count;
  }
  return BytesOf(XXH3_128bits_digest(state.get()));
}

std::string HexDigest(std::string_view content) { return absl::BytesToHexString(Digest(content)); }

std::string DirectoryOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == path.npos ? "." : std::string(path.substr(0, std::max<size_t>(slash, 1)));
}

std::string Join(std::string_view directory, std::string_view name) {
  if (directory == "." || name.starts_with('/')) return std::string(name);
  std::string path;
  path.reserve(directory.size() + 1 + name.size());
  return path.append(directory).append(directory.ends_with('/') ? "" : "/").append(name);
}

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string Normalize(std::string_view path) {
  std::string result(path.starts_with('/') ? "/" : "");
  for (const absl::string_view part : absl::StrSplit(AbslView(path), '/', absl::SkipEmpty())) {
    if (part == ".") continue;
    if (!result.empty() && !result.ends_with('/')) result += '/';
    result += StdView(part);
  }
  return result;
}

std::string RealPath(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
}

bool IsWithin(std::string_view path, std::string_view directory) {
  return !directory.empty() && path.starts_with(directory) &&
         (path.size() == directory.size() || directory.ends_with('/') ||
          path[directory.size()] == '/');
}

bool Contains(std::string_view text, std::string_view part) {
  return memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

absl::StatusOr<TemporaryFile> TemporaryFile::Create(std::string_view suffix) {
  const std::string directory = Variable("TMPDIR");
  std::string path =
      fmt::format("{}/kerncache-XXXXXX{}", directory.empty() ? "/tmp" : directory, suffix);
  const Descriptor file(mkostemps(path.data(), static_cast<int>(suffix.size()), O_CLOEXEC));
  if (!file.valid()) return FileError("create", path);
  return TemporaryFile(std::move(path));
}

TemporaryFile::~TemporaryFile() {
  if (!path_.empty()) unlink(path_.c_str());
}

}  // namespace kerncache::cc
