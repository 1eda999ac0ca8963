// kerncache report

#include <fstream>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/report/page.h"
#include "client/cli/report/verdict.h"
#include "client/cli/selection.h"
#include "client/cpp/local_files.h"
#include "client/cpp/staging.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

struct ReportArguments {
  std::string run;
  std::string label;
  std::filesystem::path output;
  bool overview = false;
};

absl::Status WritePage(const std::string& page, const std::filesystem::path& path) {
  if (path == "-") {
    fmt::print("{}", page);
    return absl::OkStatus();
  }
  StagingArea staging;
  KC_RETURN_IF_ERROR(staging.Open(path, StagingArea::Content::kFile));
  std::ofstream file(staging.path(), std::ios::binary);
  file << page;
  file.close();
  if (!file) return FileError("write", path);
  KC_RETURN_IF_ERROR(staging.Publish());
  fmt::print(stderr, "Wrote {}.\n", Printable(path.native()));
  return absl::OkStatus();
}

absl::Status ReportOverview(const ReportArguments& args, Context& context) {
  if (!args.run.empty() || !args.label.empty()) {
    return absl::InvalidArgumentError(
        "--overview covers all runs, so it takes no --run or --label");
  }
  if (args.output.empty() && !context.json) {
    return absl::InvalidArgumentError("--overview is a page: add -o FILE.html, or --json");
  }
  KC_ASSIGN_OR_RETURN(const auto overview, context.connection.Call<v1::Overview>(
                                               v1::GetOverviewRequest(), kScanTimeout));
  if (context.json) PrintJson(overview);
  return args.output.empty() ? absl::OkStatus() : WritePage(RenderPage(overview), args.output);
}

absl::Status Report(const ReportArguments& args, Context& context) {
  if (args.output == "-" && context.json) {
    return absl::InvalidArgumentError("--json and -o - cannot both have standard output");
  }
  if (args.overview) return ReportOverview(args, context);
  const bool wants_page = !args.output.empty();
  KC_ASSIGN_OR_RETURN(const v1::RunReport report,
                      FetchReport(context.connection, args.run, args.label, wants_page));
  if (context.json) PrintJson(report);
  if (wants_page) return WritePage(RenderPage(report), args.output);
  if (!context.json) fmt::print("{}", RenderVerdict(report));
  return absl::OkStatus();
}

}  // namespace

Command ReportCommand() {
  Command command{"report", "Say where a run's time went, why, and what to do", R"(Examples:
  kerncache report
  kerncache report --label llama-sft -o run.html
  kerncache report --overview -o node.html

It takes your latest run, unless you name another. A page needs no server and no network.)"};
  ReportArguments& args = command.Runs(Report);
  command.Option("--run", "RUN", "This run, as `kerncache runs` names it", IntoRunId(args.run));
  command.Option("--label", "NAME", "Your latest run with this label", IntoLabel(args.label));
  command.Option("-o,--output", "FILE", "Write it as a page, with a timeline", Into(args.output));
  command.Flag("--overview", "Cover 30 days of all that you may see", args.overview);
  return command;
}

}  // namespace kerncache::cli
