// kerncache run

#include <unistd.h>

#include <cstdlib>

#include "client/cli/commands.h"
#include "client/cli/settings.h"
#include "client/cpp/endpoint.h"
#include "client/cpp/local_files.h"

namespace kerncache::cli {
namespace {

struct RunArguments {
  std::vector<std::string> words;
  bool refresh = false;
};

// Does not talk to the daemon: the job must start whatever state that is in.
absl::Status Run(const RunArguments& args, Context& context) {
  if (args.words.empty()) {
    return absl::InvalidArgumentError("name a command, as in: kerncache run -- python train.py");
  }
  KC_ASSIGN_OR_RETURN(const Endpoint endpoint, FindEndpoint(context.connection.options()));
  setenv("KERNCACHE_ENABLE", "1", /*replace=*/1);
  setenv("KERNCACHE_ENDPOINT", endpoint.name.c_str(), /*replace=*/1);
  args.refresh ? StartRefresh() : DateInheritedRefresh();

  std::vector<char*> argv;
  for (const std::string& word : args.words) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);
  execvp(argv.front(), argv.data());
  const int error = errno;
  return FileError("run", args.words.front(), error);
}

}  // namespace

Command RunCommand() {
  Command command{"run", "Run a command, unchanged, with every cache on", R"(Examples:
  kerncache run -- python train.py
  kerncache run -- torchrun --nproc-per-node 8 train.py

The command's Python needs the kerncache package. It runs even if there is no daemon or a setting is
bad, and its exit status is passed on.)"};
  command.forgives_settings = true;
  RunArguments& args = command.Runs(Run);
  command.Flag("--refresh",
               "Make everything again, past local caches too, and replace what is stored",
               args.refresh);
  const auto add = [&args](const std::string& word) {
    args.words.push_back(word);
    return absl::OkStatus();
  };
  command.Argument("COMMAND", "The program, and then its arguments", add).repeated = true;
  return command;
}

}  // namespace kerncache::cli
