#ifndef KERNCACHE_SERVER_DAEMON_CONFIG_FILE_H_
#define KERNCACHE_SERVER_DAEMON_CONFIG_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "server/daemon/config.h"

namespace kerncache::daemon {

// Reads a TOML file. Its access rules and quotas go into `config`; the settings, which flags and
// the environment may yet override, are returned as written. Keys may be in either letter case, and
// with '-' for '_'. An error names the file and the line.
absl::StatusOr<RawSettings> ReadConfigFile(const std::string& path, Config& config);

}  // namespace kerncache::daemon

#endif  // KERNCACHE_SERVER_DAEMON_CONFIG_FILE_H_
