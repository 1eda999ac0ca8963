// kerncache prefetch

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

std::string DescribePrefetch(const v1::PrefetchProgress& progress) {
  return fmt::format("Fetched {}; {} already here",
                     FormatEntries(progress.fetched().entries(), progress.fetched().size()),
                     FormatNumber(progress.present().entries()));
}

absl::Status Prefetch(const v1::PrefetchRequest& args, Context& context) {
  v1::PrefetchRequest request = args;
  if (args.filter().namespace_().empty()) {
    request.mutable_filter()->set_namespace_(context.connection.options().default_namespace);
  }
  Progress progress;
  v1::PrefetchProgress result;
  const auto on_report = [&](const v1::PrefetchProgress& report) {
    result = report;
    progress.Show(DescribePrefetch(report));
    return absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(
      context.connection.Stream<v1::PrefetchProgress>(request, on_report, kScanTimeout));
  progress.Clear();

  fmt::print("{}\n", context.json ? ToJson(result) : DescribePrefetch(result) + ".");
  if (result.failed().entries() == 0) return absl::OkStatus();
  return absl::UnknownError(
      fmt::format("could not fetch {}; the daemon's log says why",
                  FormatCount(result.failed().entries(), "entry", "entries")));
}

}  // namespace

Command PrefetchCommand() {
  Command command{"prefetch", "Copy entries from the bucket or shared directory to this node",
                  "Example:\n  kerncache prefetch --label llama-sft"};
  AddFilterOptions(command, *command.Runs(Prefetch).mutable_filter());
  return command;
}

}  // namespace kerncache::cli
