// The options with which commands name one entry, or select many.

#ifndef KERNCACHE_CLIENT_CLI_SELECTION_H_
#define KERNCACHE_CLIENT_CLI_SELECTION_H_

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/command.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache::cli {

// The patience for a call in which the daemon goes through all entries before it answers.
inline constexpr absl::Duration kScanPatience = absl::Minutes(5);

// Adds NAME, --config-hash, --rank, --kind and --namespace.
void AddKeyParameters(Command& command, v1::Key& key);

// Adds --namespace, --config-hash, --rank and --kind.
void AddKeyFilterOptions(Command& command, v1::Filter& filter);

// Adds those, --prefix and --unused-for.
void AddFilterOptions(Command& command, v1::Filter& filter);

// Returns the key that `put` would use with the filter's options.
v1::Key KeyFrom(const v1::Filter& filter, const std::string& name);

// Returns the NOT_FOUND with which a command reports that there is no such entry.
absl::Status Miss(const v1::Key& key);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_SELECTION_H_
