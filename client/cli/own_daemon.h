// The daemon that is started for a user who has none.

#ifndef KERNCACHE_CLIENT_CLI_OWN_DAEMON_H_
#define KERNCACHE_CLIENT_CLI_OWN_DAEMON_H_

#include "absl/status/status.h"
#include "kerncache/client_options.h"

namespace kerncache::cli {

// Starts it unless the user has named an endpoint or a daemon listens, and then has it import
// KERNCACHE_PRELOAD. With `may_replace`, an idle one of another release is stopped first. Any
// number of processes may do so at once. Call before gRPC has threads.
absl::Status EnsureDaemon(const ClientOptions& options, bool may_replace = true);

// Whether one has been started on this host before, and so may have stored data.
bool HadOwnDaemon();

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_OWN_DAEMON_H_
