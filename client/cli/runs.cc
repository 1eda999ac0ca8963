// kerncache runs

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

struct RunsArguments {
  std::string label;
  uint32_t limit = 20;
};

void PrintRuns(const v1::ListRunsResponse& response) {
  Table table(
      {"RUN", "STARTED", "USER", "LABEL", ">HITS", ">MISSES", ">WAITS", ">TIME SAVED", "WHERE"});
  for (const v1::Run& run : response.runs()) {
    const absl::Duration saved = FromProto(run.saved());
    table.Add({run.id(),
               absl::FormatTime("%F %R", FromProto(run.start_time()), absl::LocalTimeZone()),
               run.user(), run.label(), FormatNumber(run.hits()), FormatNumber(run.misses()),
               FormatNumber(run.waits()),
               saved == absl::ZeroDuration() ? "-" : kerncache::FormatDuration(saved),
               fmt::format("{}:{}", run.host(), run.directory())});
  }
  table.Print();
}

absl::Status ListRuns(const RunsArguments& args, Context& context) {
  KC_ASSIGN_OR_RETURN(const auto all,
                      context.connection.Call<v1::ListRunsResponse>(v1::ListRunsRequest()));
  v1::ListRunsResponse chosen;
  for (const v1::Run& run : all.runs()) {
    if (std::cmp_equal(chosen.runs_size(), args.limit)) break;
    if (args.label.empty() || run.label() == args.label) *chosen.add_runs() = run;
  }
  if (context.json) {
    PrintJson(chosen);
  } else if (chosen.runs().empty()) {
    fmt::print(stderr, "No runs.\n");
  } else {
    PrintRuns(chosen);
  }
  return absl::OkStatus();
}

}  // namespace

Command RunsCommand() {
  Command command{"runs", "List recent runs, and what the cache did for each",
                  "The newest come first. `kerncache why --run RUN` explains a run's misses."};
  RunsArguments& args = command.Runs(ListRuns);
  command.Option("--label", "NAME", "Only runs with this label", IntoLabel(args.label));
  command.Option("--limit", "N", "How many to show (default: 20)", Into(args.limit));
  return command;
}

}  // namespace kerncache::cli
