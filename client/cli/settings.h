// The environment of `run` and `cc`, which must not fail over a bad variable.

#ifndef KERNCACHE_CLIENT_CLI_SETTINGS_H_
#define KERNCACHE_CLIENT_CLI_SETTINGS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace kerncache::cli {

// Reports each variable that cannot be parsed, and unsets it. This process and its children then
// use the default, and the children do not warn again.
void DropBadSettings(absl::FunctionRef<void(const absl::Status&)> report);

// Whether KERNCACHE_REFRESH asks for everything to be made again.
bool IsRefreshing();

// Asks that of this process's children. What is stored from now on is fresh enough for them.
void StartRefresh();

// Does as StartRefresh if KERNCACHE_REFRESH came without a start time.
void SetRefreshTimeIfMissing();

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_SETTINGS_H_
