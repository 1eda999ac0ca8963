// Preloaded, makes the host's name FAKE_HOST, and puts all paths under FAKE_NFS on NFS, and
// those under FAKE_UNKNOWN on a file system that nobody has heard of.

#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <utility>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.
extern "C" int uname(utsname* names) noexcept {
  const auto result = static_cast<int>(syscall(SYS_uname, names));
  if (const char* host = std::getenv("FAKE_HOST")) {
    std::snprintf(names->nodename, sizeof(names->nodename), "%s", host);
  }
  return result;
}

extern "C" int statfs(const char* path, struct statfs* status) noexcept {
  constexpr int kNfsMagic = 0x6969;
  const auto result = static_cast<int>(syscall(SYS_statfs, path, status));
  for (const auto& [variable, magic] : {std::pair{"FAKE_NFS", kNfsMagic}, {"FAKE_UNKNOWN", 1}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && std::string_view(path).starts_with(root)) status->f_type = magic;
  }
  return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
