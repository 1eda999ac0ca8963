#ifndef KERNCACHE_SERVER_DAEMON_FLAGS_H_
#define KERNCACHE_SERVER_DAEMON_FLAGS_H_

#include <string>

#include "server/daemon/config.h"

namespace kerncache::daemon {

inline constexpr int kExitBadInput = 2;
inline constexpr int kExitFailure = 3;

struct Flags {
  std::string config_file;
  bool check_config = false;
  bool repair = false;
  RawSettings settings;
};

// Ends the process after --help, --version or a mistake.
Flags ParseFlagsOrExit(int argc, char** argv);

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_FLAGS_H_
