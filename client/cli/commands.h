// The list of commands.

#ifndef KERNCACHE_CLIENT_CLI_COMMANDS_H_
#define KERNCACHE_CLIENT_CLI_COMMANDS_H_

#include <string>
#include <vector>

#include "client/cli/command.h"

namespace kerncache::cli {

struct CommandGroup {
  std::string title;
  std::vector<Command> commands;
};

// In the order of the help.
std::vector<CommandGroup> AllCommands();

Command CompletionCommand();
Command DoctorCommand();
Command DuCommand();
Command ExportCommand();
Command GcCommand();
Command GetCommand();
Command ImportCommand();
Command JobsCommand();
Command LeasesCommand();
Command LsCommand();
Command PinCommand();
Command PrefetchCommand();
Command FlushCommand();
Command PutCommand();
Command ReportCommand();
Command RmCommand();
Command RunCommand();
Command CcCommand();
Command RunsCommand();
Command ShowCommand();
Command SnapshotCommand();
Command StartCommand();
Command StatsCommand();
Command StatusCommand();
Command StopCommand();
Command TokenCommand();
Command TopCommand();
Command TuneCommand();
Command UnpinCommand();
Command VerifyCommand();
Command WhyCommand();

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_COMMANDS_H_
