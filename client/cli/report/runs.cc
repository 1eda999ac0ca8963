// kerncache runs

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/report/verdict.h"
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

std::string FormatCell(absl::Duration time) {
  return time == absl::ZeroDuration() ? "-" : kerncache::FormatDuration(time);
}

void PrintRuns(const v1::ListRunsResponse& response) {
  Table table({"RUN", "STARTED", "USER", "LABEL", ">RAN FOR", ">COMPILING", ">HITS", ">MISSES",
               ">BYPASSES", ">WAITS", ">TIME SAVED", "WHERE"});
  for (const v1::Run& run : response.runs()) {
    table.Add(
        {run.id(), FormatStart(run), run.user(), run.label(), FormatCell(FromProto(run.duration())),
         FormatCell(FromProto(run.compiling()) + FromProto(run.tuning())), FormatNumber(run.hits()),
         FormatNumber(run.misses()), FormatNumber(run.bypasses()), FormatNumber(run.waits()),
         FormatCell(FromProto(run.saved())), fmt::format("{}:{}", run.host(), run.directory())});
  }
  table.Print();
}

absl::Status ListRuns(const RunsArguments& args, Context& context) {
  v1::ListRunsRequest request;
  request.set_label(args.label);
  request.set_limit(args.limit);
  KC_ASSIGN_OR_RETURN(auto chosen, context.connection.Call<v1::ListRunsResponse>(request));
  if (args.limit == 0) chosen.clear_runs();  // To the daemon, 0 means all.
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
  Command command{
      "runs", "List recent runs, and what the cache did for each",
      "The newest come first. `kerncache report --run RUN` says where a run's time went."};
  RunsArguments& args = command.Runs(ListRuns);
  command.Option("--label", "NAME", "Only runs with this label", IntoLabel(args.label));
  command.Option("--limit", "N", "How many to show (default: 20)", Into(args.limit));
  return command;
}

}  // namespace kerncache::cli
