// kerncache cc

#include "client/cc/wrapper.h"
#include "client/cli/commands.h"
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
  if (status) ExitLike(*status);
  ExecProgram(args.words);
}

}  // namespace

Command CcCommand() {
  Command command{"cc", "Run nvcc, g++ or clang++ through the cache", R"(Examples:
  kerncache cc nvcc -c kernel.cu -o kernel.o
  cmake -B build '-DCMAKE_CUDA_COMPILER_LAUNCHER=kerncache;cc' '-DCMAKE_CXX_COMPILER_LAUNCHER=kerncache;cc'

One source with -c or -cubin is cached. Any other command runs as it is, and so does every command
if there is no daemon. The exit status is the compiler's.)"};
  command.ignores_bad_settings = true;
  command.stands_for_compiler = true;
  CcArguments& args = command.Runs(Cc);
  const auto add = [&args](const std::string& word) {
    args.words.push_back(word);
    return absl::OkStatus();
  };
  command.Argument("COMPILER", "The compiler, and then its arguments", add).repeated = true;
  return command;
}

}  // namespace kerncache::cli
