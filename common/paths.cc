#include "common/paths.h"

#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "common/status.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

constexpr uint32_t kFuseMagic = 0x65735546;
constexpr uint32_t kNetworkMagics[] = {
    0x6969,      // NFS
    0x0BD00BD0,  // Lustre
    0x47504653,  // GPFS
    0x19830326,  // BeeGFS
    0x00C36400,  // Ceph
    0xAAD7AAEA,  // PanFS
    0x18031977,  // Weka
    0xFF534D42,  // CIFS
    0xFE534D42,  // SMB2
    0x5346414F,  // OpenAFS
    0x6B414653,  // The kernel's AFS
    0x01161970,  // GFS2
    0x7461636F,  // OCFS2
};

// A lock on these holds for every process that can see the files. Any other file system may be
// mounted on several machines.
constexpr uint32_t kOneMachineMagics[] = {
    0xEF53,      // ext4
    0x58465342,  // XFS
    0x9123683E,  // Btrfs
    0x2FC12FC1,  // ZFS
    0xF2F52010,  // F2FS
    0xCA451A4E,  // bcachefs
    0x01021994,  // tmpfs
    0x794C7630,  // overlayfs
};

std::filesystem::path PathVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Returns `directory` if it exists, and else its nearest ancestor that does.
std::filesystem::path NearestExisting(const std::filesystem::path& directory) {
  std::error_code ignored;
  std::filesystem::path path = std::filesystem::absolute(directory, ignored);
  while (path.has_relative_path() && !std::filesystem::exists(path, ignored)) {
    path = path.parent_path();
  }
  return path;
}

bool CanWrite(const std::filesystem::path& directory) {
  return access(NearestExisting(directory).c_str(), W_OK | X_OK) == 0;
}

uint32_t FileSystemOf(const std::filesystem::path& directory) {
  struct statfs status {};
  statfs(NearestExisting(directory).c_str(), &status);
  return static_cast<uint32_t>(status.f_type);
}

bool IsLocalAndWritable(const std::filesystem::path& directory) {
  return CanWrite(directory) && std::ranges::count(kNetworkMagics, FileSystemOf(directory)) == 0;
}

bool IsOwnDirectory(const struct stat& status) {
  return S_ISDIR(status.st_mode) && status.st_uid == geteuid();
}

// Earlier releases named the directory for the host in any case, so such a one is taken over.
std::filesystem::path DataDirIn(const std::filesystem::path& parent) {
  std::filesystem::path of_host = parent / ("data-" + HostName());
  std::error_code error;
  if (std::ranges::count(kOneMachineMagics, FileSystemOf(parent)) == 0 ||
      std::filesystem::exists(of_host, error)) {
    return of_host;
  }
  std::filesystem::path usual = parent / "data-local";
  if (std::filesystem::exists(usual, error)) return usual;
  std::set<std::filesystem::path> earlier;
  for (std::filesystem::directory_iterator each(parent, error); each != end(each);
       each.increment(error)) {
    struct stat status {};
    if (each->path().filename().native().starts_with("data-") &&
        lstat(each->path().c_str(), &status) == 0 && IsOwnDirectory(status)) {
      earlier.insert(each->path());
    }
  }
  return earlier.empty() ? usual : *earlier.begin();
}

}  // namespace

std::vector<std::string> UserRuntimeDirChoices() {
  const std::string fallback = fmt::format("/tmp/kerncache-{}", geteuid());
  const std::filesystem::path base = PathVariable("XDG_RUNTIME_DIR");
  if (base.empty()) return {fallback};
  return {base.native() + "/kerncache", fallback};
}

std::string UserRuntimeDir() {
  const std::vector<std::string> choices = UserRuntimeDirChoices();
  std::error_code ignored;
  const std::string longest = std::filesystem::absolute(choices.front(), ignored) / kLoginSocket;
  const bool fits = longest.size() < sizeof(sockaddr_un::sun_path);
  return fits && CanWrite(choices.front()) ? choices.front() : choices.back();
}

UserDataDir UserDataDir::Choose() {
  std::filesystem::path cache = PathVariable("XDG_CACHE_HOME");
  if (cache.empty() && !PathVariable("HOME").empty()) cache = PathVariable("HOME") / ".cache";
  std::error_code ignored;
  const std::filesystem::path old = cache / "kerncache/data";
  const bool has_old = !cache.empty() && std::filesystem::exists(old / "FORMAT", ignored);
  if (has_old && IsLocalAndWritable(old)) return {.path = old};

  UserDataDir chosen = {.path = DataDirIn(cache / "kerncache"), .import_from = has_old ? old : ""};
  // A home on FUSE is most often remote, but a container's /tmp on FUSE is not.
  if (!cache.empty() && IsLocalAndWritable(chosen.path) &&
      FileSystemOf(chosen.path) != kFuseMagic) {
    return chosen;
  }
  chosen.in_shared_directory = true;
  for (const char* scratch : {"/var/tmp", "/tmp", "/dev/shm"}) {
    const std::filesystem::path own = fmt::format("{}/kerncache-{}", scratch, geteuid());
    chosen.path = DataDirIn(own);
    struct stat status {};
    const bool taken = lstat(own.c_str(), &status) == 0 && !IsOwnDirectory(status);
    if (!taken && NearestExisting(scratch) == scratch && IsLocalAndWritable(chosen.path)) break;
  }
  return chosen;
}

absl::Status UserDataDir::Create() const {
  if (in_shared_directory) KC_RETURN_IF_ERROR(MakeOwnDirectory(path.parent_path()));
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return absl::ErrnoToStatus(error.value(), "cannot create the data directory " + path.native());
}

absl::Status MakeOwnDirectory(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  struct stat status {};
  if ((mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) || lstat(path.c_str(), &status) != 0) {
    return ErrnoError("cannot create " + path.native());
  }
  if (IsOwnDirectory(status)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("{} is not a directory of this user's", path.native()));
}

std::string HostName() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

}  // namespace kerncache
