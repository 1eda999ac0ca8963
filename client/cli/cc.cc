// kerncache cc

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "client/cc/wrapper.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/subprocess.h"

namespace kerncache::cli {
namespace {

struct CcArguments {
  std::vector<std::string> words;
};

absl::Status Cc(const CcArguments& args, Context& context) {
  if (args.words.empty()) {
    return absl::InvalidArgumentError("name a compiler, as in: kerncache cc nvcc -c kernel.cu");
  }
  const std::optional<int> status =
      cc::CompileThroughCache(args.words, context.connection.options());
  if (!status) {
    Warn(Message(ExecProgram(args.words)));
    _exit(127);  // As a shell would.
  }
  if (WIFSIGNALED(*status)) {
    std::signal(WTERMSIG(*status), SIG_DFL);
    raise(WTERMSIG(*status));
  }
  _exit(WIFEXITED(*status) ? WEXITSTATUS(*status) : 1);
}

}  // namespace

Command CcCommand() {
  Command command{"cc", "Run nvcc, g++ or clang++ through the cache", R"(Examples:
  kerncache cc nvcc -c kernel.cu -o kernel.o
  cmake -B build '-DCMAKE_CUDA_COMPILER_LAUNCHER=kerncache;cc' '-DCMAKE_CXX_COMPILER_LAUNCHER=kerncache;cc'

One source with -c or -cubin is cached. Any other command runs as it is, and so does every command
if there is no daemon. The exit status is the compiler's.)"};
  command.ignores_bad_settings = true;
  CcArguments& args = command.Runs(Cc);
  const auto add = [&args](const std::string& word) {
    args.words.push_back(word);
    return absl::OkStatus();
  };
  command.Argument("COMPILER", "The compiler, and then its arguments", add).repeated = true;
  return command;
}

}  // namespace kerncache::cli
