// Decides whether the user's own daemon is of another release, and may be replaced.

#ifndef KERNCACHE_CLIENT_CLI_OTHER_RELEASE_H_
#define KERNCACHE_CLIENT_CLI_OTHER_RELEASE_H_

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace kerncache::cli {

// Returns the daemon whose sockets are in `runtime` if it is this user's, was started with its
// output in `log`, and runs another file than `program`. A daemon that was started by hand has
// flags that a replacement would lack, and is never returned. Makes no call, and so is cheap.
std::optional<pid_t> FindDaemonOfOtherProgram(const std::filesystem::path& runtime,
                                              const std::filesystem::path& log,
                                              const std::filesystem::path& program);

// Whether the daemon in `runtime` has another version than this command, and neither a client nor
// a tuning job. False if it does not answer promptly. Call only while this process has one thread.
bool IsIdleAndOfOtherRelease(const std::filesystem::path& runtime);

// The environment variables that configure a running daemon.
std::map<std::string, std::string> SettingsOfDaemon(pid_t pid);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_OTHER_RELEASE_H_
