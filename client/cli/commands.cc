#include "client/cli/commands.h"

namespace kerncache::cli {

std::vector<CommandGroup> AllCommands() {
  return {
      {"Use the cache",
       {RunCommand(), CcCommand(), PutCommand(), GetCommand(), SnapshotCommand(), PrefetchCommand(),
        FlushCommand(), TuneCommand()}},
      {"Inspect",
       {ReportCommand(), StatusCommand(), StatsCommand(), RunsCommand(), TopCommand(), LsCommand(),
        DuCommand(), ShowCommand(), WhyCommand(), LeasesCommand(), JobsCommand()}},
      {"Maintain",
       {RmCommand(), GcCommand(), PinCommand(), UnpinCommand(), VerifyCommand(), ExportCommand(),
        ImportCommand()}},
      {"Set up",
       {StartCommand(), StopCommand(), DoctorCommand(), TokenCommand(), CompletionCommand()}},
  };
}

}  // namespace kerncache::cli
