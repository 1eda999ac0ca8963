// Running a compiler.

#ifndef KERNCACHE_CLIENT_CC_PROCESS_H_
#define KERNCACHE_CLIENT_CC_PROCESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kerncache::cc {

using Words = std::vector<std::string>;

struct ProcessResult {
  // As waitpid gives it: 0 for success.
  int status = 0;
  std::string standard_output;
  std::string standard_error;
};

// This process's variables, as "NAME=value".
Words Environment();

// Runs a program to its end, and passes on any signal that asks this process to stop.
absl::StatusOr<ProcessResult> Capture(const Words& command, const Words& environment);

// The paths at which a shell would look for `name`, up to the one that it would run.
Words ProgramCandidates(const std::string& name, std::string_view search_path);

}  // namespace kerncache::cc

#endif  // KERNCACHE_CLIENT_CC_PROCESS_H_
