// The options with which commands name one entry, or select many.

#ifndef KERNCACHE_CLIENT_CLI_SELECTION_H_
#define KERNCACHE_CLIENT_CLI_SELECTION_H_

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/command.h"
#include "kerncache/v1/cache.pb.h"

namespace kerncache::cli {

// The timeout of a call in which the daemon goes through all entries before it answers.
inline constexpr absl::Duration kScanTimeout = absl::Minutes(5);

// Adds NAME, --config-hash, --rank, --kind and --namespace.
void AddKeyParameters(Command& command, v1::Key& key);

// Adds --namespace, --config-hash, --rank and --kind.
void AddKeyFilterOptions(Command& command, v1::Filter& filter);

// Adds those, --prefix, --unused-for and --label.
void AddFilterOptions(Command& command, v1::Filter& filter);

// Refuses an empty label, with which a script's unset variable would select everything.
Setter IntoLabel(std::string& target);
Setter IntoRunId(std::string& target);

// Returns the key of the one entry that has the name and matches the filter. Among several, it is
// the one that `get` would fetch with the same options. NOT_FOUND if there is none.
absl::StatusOr<v1::Key> FindByName(const std::string& name, const v1::Filter& filter,
                                   const Client& client);

// Returns the key that `put` would use with the filter's options.
v1::Key KeyFrom(const v1::Filter& filter, const std::string& name);

// Returns the NOT_FOUND with which a command reports that there is no such entry.
absl::Status Miss(const v1::Key& key);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_SELECTION_H_
