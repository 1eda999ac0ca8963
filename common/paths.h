// Where a daemon's sockets are.

#ifndef KERNCACHE_COMMON_PATHS_H_
#define KERNCACHE_COMMON_PATHS_H_

#include <string>

namespace kerncache {

inline constexpr char kGrpcSocket[] = "grpc.sock";
inline constexpr char kLoginSocket[] = "login.sock";
inline constexpr char kRedisSocket[] = "redis.sock";

// The runtime directory of the system's service.
inline constexpr char kServiceRuntimeDir[] = "/run/kerncache";

// The runtime directory of a daemon that this user starts: $XDG_RUNTIME_DIR/kerncache, or
// /tmp/kerncache-UID where that variable is not set.
std::string UserRuntimeDir();

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_PATHS_H_
