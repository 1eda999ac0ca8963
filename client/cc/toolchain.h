// Asking a compiler what it is, and where it looks for headers.

#ifndef KERNCACHE_CLIENT_CC_TOOLCHAIN_H_
#define KERNCACHE_CLIENT_CC_TOOLCHAIN_H_

#include <optional>

#include "absl/status/statusor.h"
#include "client/cc/command_line.h"
#include "client/cc/stored.pb.h"

namespace kerncache::cc {

// Has the compiler preprocess an empty file with the compile's flags, unless an earlier answer
// still holds. So the compiler itself interprets its variables, `native` and the order of its
// paths. An error gives the reason why the compile cannot be cached.
absl::StatusOr<Toolchain> FindToolchain(const Compile& compile);

// The earlier answer, if there is one that still holds.
std::optional<Toolchain> RecallToolchain(const Compile& compile);

// Whether its programs and directories are still the same ones.
bool IsUpToDate(const Toolchain& toolchain);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_TOOLCHAIN_H_
