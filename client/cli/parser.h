#ifndef KERNCACHE_CLIENT_CLI_PARSER_H_
#define KERNCACHE_CLIENT_CLI_PARSER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/commands.h"

namespace kerncache::cli {

struct Invocation {
  // One of those given to the parser, with its parameters set. Null if help was asked for instead.
  const Command* command = nullptr;
  std::optional<std::string> endpoint;
  bool json = false;
};

// Prints the help or the version if `words` ask for it. Bad usage is INVALID_ARGUMENT.
absl::StatusOr<Invocation> ParseCommandLine(const std::vector<CommandGroup>& groups,
                                            std::vector<std::string> words);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_PARSER_H_
