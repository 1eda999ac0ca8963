// The daemon that is started for a user who has none.

#ifndef KERNCACHE_CLIENT_CLI_OWN_DAEMON_H_
#define KERNCACHE_CLIENT_CLI_OWN_DAEMON_H_

#include <filesystem>

#include "absl/status/status.h"
#include "kerncache/client_options.h"

namespace kerncache::cli {

// Who needs the daemon. All but a job start it with the settings that it had last.
enum class Starter {
  kJob,        // Replaces an idle one of another release, with other settings or a lower priority.
  kCommand,    // Replaces an idle one of another release, or with another shared directory.
  kCompile,    // Replaces an idle one of another release.
  kPartOfRun,  // Keeps the one that the run began with, even between the compiles of a build.
};

// Starts it unless the user has named an endpoint or a daemon listens, and then has it import
// KERNCACHE_PRELOAD. FAILED_PRECONDITION also if one serves with other settings than this process
// asks for. Any number of processes may do so at once. Call before gRPC has threads.
absl::Status EnsureDaemon(const ClientOptions& options, Starter starter);

// Whether a command should start one: it has run here before, and so may have stored data, or it
// may find some in a shared directory.
bool ExpectsOwnDaemon();

// Returns the path of its grpc.sock in this process's runtime directory. If it runs with another,
// that path is first made to lead to it.
std::filesystem::path OwnSocket();

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_OWN_DAEMON_H_
