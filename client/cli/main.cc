// The kerncache command. Start with command.h.

#include <cstdio>
#include <system_error>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/own_daemon.h"
#include "client/cli/parser.h"
#include "client/cli/settings.h"
#include "common/status.h"

namespace kerncache::cli {
namespace {

absl::Status Main(std::vector<std::string> words) {
  const std::vector<CommandGroup> groups = AllCommands();
  KC_ASSIGN_OR_RETURN(const Invocation invocation, ParseCommandLine(groups, std::move(words)));
  if (invocation.command == nullptr) return absl::OkStatus();

  const Command& command = *invocation.command;
  const auto warn = [&](const absl::Status& status) {
    if (!status.ok() && !command.stands_for_compiler) Warn(Message(status));
  };
  if (command.ignores_bad_settings) DropBadSettings(warn);
  KC_ASSIGN_OR_RETURN(ClientOptions options, ClientOptions::FromEnvironment());
  if (invocation.endpoint) options.endpoint = *invocation.endpoint;
  if (command.restarts_own_daemon && options.endpoint.empty() && ExpectsOwnDaemon()) {
    const Starter outside_run = command.stands_for_compiler ? Starter::kCompile : Starter::kCommand;
    warn(EnsureDaemon(options, options.run_id.empty() ? outside_run : Starter::kPartOfRun));
  }
  Context context{Client(options), Connection(options), invocation.json};
  try {
    absl::Status status = command.run(context);
    if (std::fflush(stdout) != 0) status.Update(ErrnoError("cannot write the output"));
    return status;
  } catch (const std::system_error& error) {  // As fmt reports a failed write.
    return absl::UnknownError(error.what());
  }
}

int ExitStatus(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kNotFound:
      return 1;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kAlreadyExists:
      return 2;
    default:
      return 3;
  }
}

}  // namespace
}  // namespace kerncache::cli

int main(int argc, char** argv) {
  const absl::Status status = kerncache::cli::Main({argv + 1, argv + argc});
  if (!status.ok()) kerncache::cli::Warn(kerncache::Message(status));
  return kerncache::cli::ExitStatus(status.code());
}
