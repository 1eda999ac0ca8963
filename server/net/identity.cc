#include "server/net/identity.h"

#include <pwd.h>
#include <sys/socket.h>

#include <vector>

#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::net {

absl::StatusOr<LocalPeer> IdentifyPeer(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return ErrnoError("cannot identify a caller");
  }
  // The first call only measures. A kernel without this option leaves the primary group alone.
  size = 0;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0)
    groups.clear();
  groups.push_back(peer.gid);

  return LocalPeer{{"", peer.uid, std::move(groups)}, peer.pid};
}

absl::StatusOr<std::string> UserName(uid_t uid) {
  passwd user{};
  passwd* found = nullptr;
  char buffer[16384];
  errno = getpwuid_r(uid, &user, buffer, sizeof(buffer), &found);
  if (found != nullptr) return user.pw_name;
  if (errno == 0 || errno == ENOENT) return fmt::format("uid:{}", uid);
  return ErrnoError(fmt::format("cannot look up user {}", uid));
}

}  // namespace kerncache::net
