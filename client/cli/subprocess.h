#ifndef KERNCACHE_CLIENT_CLI_SUBPROCESS_H_
#define KERNCACHE_CLIENT_CLI_SUBPROCESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace kerncache::cli {

struct Outcome {
  bool succeeded = false;
  std::string output;
  std::string errors;
};

// Runs a program from the PATH, without input. It is an error if it cannot be started (NOT_FOUND if
// there is none), or if it has to be killed after `timeout`.
absl::StatusOr<Outcome> RunProgram(const std::vector<std::string>& words, absl::Duration timeout);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_SUBPROCESS_H_
