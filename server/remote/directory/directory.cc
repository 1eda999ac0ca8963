#include "server/remote/directory/directory.h"

#include <fcntl.h>
#include <openssl/rand.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "common/status.h"
#include "common/text.h"
#include "fmt/core.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

namespace fs = std::filesystem;

// The file has this, 64 hexadecimal digits, and a newline.
constexpr std::string_view kSecretStart = "kerncache secret ";
constexpr size_t kSecretDigits = 64;
constexpr char kSecretFile[] = "secret";

// Takes the cause from errno.
absl::Status Cannot(std::string_view action, const fs::path& path) {
  const char* cause = std::strerror(errno);
  return absl::FailedPreconditionError(
      fmt::format("cannot {} {}: {}", action, Printable(path.native()), cause));
}

// A handle goes stale when another node removes or replaces the file.
bool IsGone(int error) { return error == ENOENT || error == ESTALE || error == ENOTDIR; }

absl::Status CheckPrivate(const struct stat& status, mode_t forbidden, const fs::path& path) {
  if (status.st_uid == geteuid() && (status.st_mode & forbidden) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "{} {}, who could then run code in your jobs: remove it, or choose another directory",
      Printable(path.native()),
      status.st_uid == geteuid() ? "is open to other users" : "belongs to another user"));
}

// A network file system may report a full disk only at the close.
bool WriteAndClose(Descriptor file, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(file.get(), bytes.data(), bytes.size(), offset);
    if (written <= 0) return false;
    bytes.remove_prefix(written);
    offset += written;
  }
  return close(file.Release()) == 0;
}

// Stops early only at the end of the file.
bool ReadUpTo(const Descriptor& file, uint64_t offset, size_t limit, std::string& bytes) {
  bytes.resize(limit);
  for (size_t size = 0; size < bytes.size();) {
    const ssize_t read = pread(file.get(), bytes.data() + size, limit - size, offset + size);
    if (read < 0) return false;
    if (read == 0) bytes.resize(size);
    size += read;
  }
  return true;
}

}  // namespace

absl::StatusOr<Directory> Directory::Open(const fs::path& root, bool is_personal) {
  struct stat status {};
  const auto look = is_personal ? lstat : stat;
  if (look(root.c_str(), &status) != 0) {
    std::error_code ignored;
    fs::create_directories(root.parent_path(), ignored);
    if ((mkdir(root.c_str(), 0700) != 0 && errno != EEXIST) || look(root.c_str(), &status) != 0) {
      return Cannot("create", root);
    }
  }
  if (!S_ISDIR(status.st_mode)) {
    return absl::FailedPreconditionError(Printable(root.native()) + " is not a directory");
  }
  if (is_personal) KC_RETURN_IF_ERROR(CheckPrivate(status, S_IWGRP | S_IWOTH, root));
  mode_t mode = S_IRWXU;
  if ((status.st_mode & S_IWGRP) != 0) mode |= S_IRWXG | (status.st_mode & S_ISGID);
  if ((status.st_mode & S_IWOTH) != 0) mode |= S_IRWXO;
  return Directory(root, mode);
}

absl::StatusOr<std::string> Directory::LoadSecret() const {
  const fs::path path = root_ / kSecretFile;
  for (bool may_make = true;; may_make = false) {
    Descriptor file = OpenFile(kSecretFile, O_RDONLY);
    if (!file.valid() && IsGone(errno)) {
      Revalidate(kSecretFile);
      file = OpenFile(kSecretFile, O_RDONLY);
    }
    if (!file.valid() && (!IsGone(errno) || !may_make)) return Cannot("read", path);
    if (file.valid()) {
      // The open file is checked, since its name could be given to another at any time.
      struct stat status {};
      std::string text;
      if (fstat(file.get(), &status) != 0) return Cannot("read", path);
      KC_RETURN_IF_ERROR(CheckPrivate(status, S_IRWXG | S_IRWXO, path));
      const size_t size = kSecretStart.size() + kSecretDigits + 1;
      if (!ReadUpTo(file, 0, size + 1, text)) return Cannot("read", path);
      if (text.size() == size && text.starts_with(kSecretStart)) {
        std::string secret = text.substr(kSecretStart.size(), kSecretDigits);
        if (std::ranges::all_of(secret, absl::ascii_isxdigit)) return secret;
      }
      if (!may_make) return absl::FailedPreconditionError(Printable(path.native()) + " is damaged");
    }
    KC_RETURN_IF_ERROR(MakeSecret(/*replaces=*/file.valid()));
  }
}

absl::Status Directory::MakeSecret(bool replaces) const {
  std::string random(kSecretDigits / 2, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(random.data()), kSecretDigits / 2) != 1) {
    return absl::FailedPreconditionError("the system gives no random bytes for a secret");
  }
  const std::string text = fmt::format("{}{}\n", kSecretStart, absl::BytesToHexString(random));
  const std::string temporary = TemporaryName(kSecretFile);
  KC_RETURN_IF_ERROR(Directory(root_, S_IRWXU).Create(temporary, text).status());
  // Of the nodes that start together, the first to link wins. Not every file system has links.
  const bool is_there =
      !replaces &&
      (link((root_ / temporary).c_str(), (root_ / kSecretFile).c_str()) == 0 || errno == EEXIST);
  absl::Status status = is_there ? absl::OkStatus() : Rename(temporary, kSecretFile);
  Remove(temporary).IgnoreError();
  return status;
}

absl::StatusOr<absl::Time> Directory::TestWriting() const {
  const std::string name = kProbePrefix + RandomName();
  KC_RETURN_IF_ERROR(Create(name, "probe").status());
  struct stat status {};
  if (lstat((root_ / name).c_str(), &status) != 0) return Cannot("read", root_ / name);
  KC_RETURN_IF_ERROR(Remove(name));
  return absl::TimeFromTimespec(status.st_mtim);
}

// Another user may have put a link or a FIFO in a file's place.
Descriptor Directory::OpenFile(const std::string& name, int flags) const {
  flags |= O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  return Descriptor(open((root_ / name).c_str(), flags, mode_ & 0666));
}

// There is no call for this. But opening a directory makes NFS check its cache of that directory's
// names, and making a link makes FUSE look the new name up. A link to a directory always fails.
void Directory::Revalidate(const fs::path& name) const {
  const fs::path parent = root_ / name.parent_path();
  const auto open_parent = [&] {
    return Descriptor(open(parent.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).valid();
  };
  if (!open_parent()) {
    if (!name.has_parent_path()) return;
    Revalidate(name.parent_path());
    if (!open_parent()) return;
  }
  [[maybe_unused]] const int refused = link((parent / ".").c_str(), (root_ / name).c_str());
}

absl::StatusOr<std::optional<Directory::Part>> Directory::Read(const std::string& name,
                                                               const ReadOptions& options) const {
  constexpr int kMaxTries = 3;
  for (int tries = 1;; ++tries) {
    if (options.revalidate || tries > 1) Revalidate(name);
    const Descriptor file = OpenFile(name, O_RDONLY);
    if (struct stat status{}; file.valid() && fstat(file.get(), &status) == 0) {
      if (!S_ISREG(status.st_mode)) return std::nullopt;
      Part part{"", static_cast<uint64_t>(status.st_size), absl::TimeFromTimespec(status.st_mtim)};
      const uint64_t left = part.file_size - std::min(part.file_size, options.offset);
      if (ReadUpTo(file, options.offset, std::min<uint64_t>(left, options.limit), part.bytes)) {
        if (part.modified < options.touch_before) futimens(file.get(), nullptr);
        return part;
      }
    }
    if (errno == ESTALE && tries < kMaxTries) continue;
    if (IsGone(errno) || errno == ELOOP || errno == ENXIO) return std::nullopt;
    return Cannot("read", root_ / name);
  }
}

// The root is never made here: if it has been removed, so has its secret.
bool Directory::MakeDirectories(const fs::path& name) const {
  if (name.empty()) return false;
  const fs::path path = root_ / name;
  const auto make = [&] {
    if (mkdir(path.c_str(), mode_) == 0) {
      if (mode_ != S_IRWXU) chmod(path.c_str(), mode_);  // Whatever the umask is.
      return true;
    }
    if (errno != EEXIST) return false;
    // Another node has made it, perhaps just after this one cached its absence.
    Revalidate(name);
    return true;
  };
  return make() || (IsGone(errno) && MakeDirectories(name.parent_path()) && make());
}

absl::StatusOr<bool> Directory::Create(const std::string& name, std::string_view bytes) const {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_EXCL;
  Descriptor file = OpenFile(name, kFlags);
  if (!file.valid() && IsGone(errno) && MakeDirectories(fs::path(name).parent_path())) {
    file = OpenFile(name, kFlags);
  }
  if (!file.valid() && errno == EEXIST) return false;
  if (!file.valid()) return Cannot("write to", root_);
  if (mode_ != S_IRWXU) fchmod(file.get(), mode_ & 0666);
  if (WriteAndClose(std::move(file), 0, bytes)) return true;
  absl::Status failure = Cannot("write to", root_);
  Remove(name).IgnoreError();
  return failure;
}

absl::Status Directory::WriteAt(const std::string& name, uint64_t offset,
                                std::string_view bytes) const {
  Descriptor file = OpenFile(name, O_WRONLY);
  if (file.valid() && WriteAndClose(std::move(file), offset, bytes)) return absl::OkStatus();
  return Cannot("write to", root_);
}

absl::Status Directory::Rename(const std::string& from, const std::string& to) const {
  const auto try_once = [&] { return rename((root_ / from).c_str(), (root_ / to).c_str()) == 0; };
  if (try_once() || (errno == ESTALE && try_once())) return absl::OkStatus();
  return Cannot("write", root_ / to);
}

absl::Status Directory::Remove(const std::string& name) const {
  if (unlink((root_ / name).c_str()) == 0 || IsGone(errno)) return absl::OkStatus();
  return Cannot("remove", root_ / name);
}

void Directory::RemoveIfEmpty(const std::string& directory) const {
  rmdir((root_ / directory).c_str());
}

absl::StatusOr<std::vector<std::string>> Directory::Names(const std::string& directory) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator each(root_ / directory, error); each != end(each);
       each.increment(error)) {
    names.push_back(each->path().filename());
  }
  if (!error || IsGone(errno = error.value())) return names;
  return Cannot("list", root_ / directory);
}

absl::StatusOr<std::vector<Directory::File>> Directory::Walk(
    const std::string& directory, const TimedCalls::Heartbeat& beat) const {
  std::vector<File> files;
  for (std::vector<std::string> pending = {directory}; !pending.empty();) {
    const std::string current = std::move(pending.back());
    pending.pop_back();
    std::error_code error, ignored;
    for (fs::directory_iterator each(root_ / current, error); each != end(each) && beat();
         each.increment(error)) {
      std::string name = current + each->path().filename().native();
      if (each->is_symlink(ignored)) continue;
      if (each->is_directory(ignored)) {
        pending.push_back(name + "/");
      } else if (each->is_regular_file(ignored)) {
        files.push_back({std::move(name)});
      }
    }
    // A directory that is closed to this user is someone else's.
    errno = error.value();
    if (error && !IsGone(errno) && errno != EACCES) return Cannot("list", root_ / current);
  }
  ForEachInParallel(files.size(), [&](size_t i) {
    struct stat status {};
    if (lstat((root_ / files[i].name).c_str(), &status) != 0) files[i].name.clear();
    files[i].size = status.st_size;
    files[i].modified = absl::TimeFromTimespec(status.st_mtim);
    return beat();
  });
  std::erase_if(files, [](const File& file) { return file.name.empty(); });
  return files;
}

std::string Directory::TemporaryName(const std::string& name) {
  return fmt::format("{}{}{}", name, kTemporaryMark, RandomName());
}

void ForEachInParallel(size_t count, const std::function<bool(size_t)>& step) {
  constexpr size_t kMaxThreads = 16;
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count && step(i); i = next++) continue;
  };
  // With this policy, a thread that cannot be started is no error.
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(count, kMaxThreads)) helpers.push_back(std::async(work));
  work();
}

}  // namespace kerncache::remote
