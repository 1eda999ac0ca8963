// The environment variables that configure the user's own daemon.

#ifndef KERNCACHE_CLIENT_CLI_DAEMON_SETTINGS_H_
#define KERNCACHE_CLIENT_CLI_DAEMON_SETTINGS_H_

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace kerncache::cli {

// By the variable's name. Paths are absolute.
using DaemonSettings = std::map<std::string, std::string>;

inline constexpr char kDataDirVariable[] = "KERNCACHED_DATA_DIR";
inline constexpr char kDaemonsShareVariable[] = "KERNCACHED_SHARE";

// Those that this process asks for, with KERNCACHE_SHARE as the daemon's variable for it.
DaemonSettings WantedSettings();

DaemonSettings SettingsOfProcess(pid_t pid);

// Whether they may give the daemon a bucket or a shared directory.
bool MayShare(const DaemonSettings& settings);
DaemonSettings WithoutRemote(DaemonSettings settings);

// Returns `wanted`, with the settings of an earlier daemon where it has none.
DaemonSettings Inherit(DaemonSettings wanted, DaemonSettings earlier);

// The variables of `wanted` that `actual` lacks, or has with another value.
std::vector<std::string> UnmetSettings(const DaemonSettings& wanted, const DaemonSettings& actual);

// A data directory keeps the settings of its latest daemon, as far as they are worth keeping: not
// the directory's own path, nor any credentials.
DaemonSettings WorthKeeping(DaemonSettings settings);
void KeepSettings(const std::filesystem::path& data, const DaemonSettings& settings);
DaemonSettings KeptSettings(const std::filesystem::path& data);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_DAEMON_SETTINGS_H_
