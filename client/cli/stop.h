#ifndef KERNCACHE_CLIENT_CLI_STOP_H_
#define KERNCACHE_CLIENT_CLI_STOP_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kerncache/client_options.h"

namespace kerncache::cli {

// Gives the daemon up to `wait` to send what is queued for other nodes. The error says what is
// left.
absl::Status FlushUploads(ClientOptions options, absl::Duration wait);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_STOP_H_
