// Asking a compiler what it is, and where it looks for headers.

#ifndef KERNCACHE_CLIENT_CC_PROBE_H_
#define KERNCACHE_CLIENT_CC_PROBE_H_

#include "absl/status/statusor.h"
#include "client/cc/command_line.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

// Traces the compiler as it preprocesses an empty file with the compile's flags, unless an earlier
// answer still holds. So the compiler itself interprets its variables, `native` and the order of
// its paths. An error gives the reason why the compile cannot be cached.
absl::StatusOr<Toolchain> FindToolchain(const Compile& compile);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_PROBE_H_
