#ifndef KERNCACHE_CLIENT_CLI_SUBPROCESS_H_
#define KERNCACHE_CLIENT_CLI_SUBPROCESS_H_

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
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

// Starts a program that has nothing of this process's: not its session, directory, descriptors, CPU
// affinity or, as far as it may change them, priority and soft limits. Its output is added to
// `log`. `prepare` runs in its process first. Call only while this process has one thread.
absl::StatusOr<pid_t> StartDetached(const std::vector<std::string>& words,
                                    const std::filesystem::path& log,
                                    absl::FunctionRef<void()> prepare);

// Replaces this process with a program from the PATH. If that fails it says why and, as `env` does,
// exits with 127 if there is no such program, and otherwise with 126.
[[noreturn]] void ExecProgram(const std::vector<std::string>& words);

// Runs a program from the PATH in this process's stead: it gets the signals that are sent to this
// one, and is killed with it. Returns its status as waitpid gives it. Call only while this process
// has one thread.
int RunInStead(const std::vector<std::string>& words);

// Ends this process as a child has ended, whose `status` is as waitpid gives it.
[[noreturn]] void ExitLike(int status);

// The real path of this program.
std::filesystem::path OwnProgram();

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_SUBPROCESS_H_
