// Where a daemon's sockets and data are.

#ifndef KERNCACHE_COMMON_PATHS_H_
#define KERNCACHE_COMMON_PATHS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace kerncache {

inline constexpr char kGrpcSocket[] = "grpc.sock";
inline constexpr char kLoginSocket[] = "login.sock";
inline constexpr char kRedisSocket[] = "redis.sock";

// If its data directory has this folder, a daemon has its sockets there too. That is how a job with
// the same home and another /tmp reaches it.
inline constexpr char kInnerSocketDir[] = "sockets";

// The runtime directory of the system's service.
inline constexpr char kServiceRuntimeDir[] = "/run/kerncache";

// The runtime directory of a daemon that this user starts: $XDG_RUNTIME_DIR/kerncache, or
// /tmp/kerncache-UID where that variable is not set or names a place that cannot be written, as a
// login node's does on a compute node, or whose path is too long for a socket.
std::string UserRuntimeDir();
// Those places, whether or not they can be written.
std::vector<std::string> UserRuntimeDirChoices();

// The data directory of a daemon that this user starts. It is on a local disk, since RocksDB's lock
// and log cannot be trusted on any other. Containers on one machine share it, whatever their names.
struct UserDataDir {
  // Changes nothing on disk.
  static UserDataDir Choose();

  // Call before `path` is used.
  absl::Status Create() const;

  std::filesystem::path path;
  // Whether `path` is under a world-writable directory such as /var/tmp, so that its parent's owner
  // must be checked.
  bool in_shared_directory = false;
  // An existing ~/.cache/kerncache/data that is on a shared or read-only disk, and so must be
  // copied to `path`. Empty if there is none.
  std::filesystem::path import_from;
};

// Creates a directory for this user alone, unless the user has it already.
absl::Status MakeOwnDirectory(const std::filesystem::path& path);

std::string HostName();

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_PATHS_H_
