// kerncache verify

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

absl::Status Verify(const v1::VerifyRequest& request, Context& context) {
  Progress progress;
  v1::VerifyProgress result;
  const auto checked = [&] {
    return "Checked " + FormatEntries(result.checked().entries(), result.checked().size());
  };
  const auto on_report = [&](const v1::VerifyProgress& report) {
    *result.mutable_checked() = report.checked();
    result.mutable_damaged()->MergeFrom(report.damaged());
    progress.Show(checked());
    return absl::OkStatus();
  };
  KC_RETURN_IF_ERROR(
      context.connection.Stream<v1::VerifyProgress>(request, on_report, kScanTimeout));
  progress.Clear();

  if (context.json) {
    PrintJson(result);
  } else {
    for (const v1::Key& key : result.damaged()) fmt::print("Damaged: {}\n", FormatKey(key));
    fmt::print("{}{}.\n", checked(), result.damaged().empty() ? ": all sound" : "");
  }
  if (result.damaged().empty()) return absl::OkStatus();
  return absl::DataLossError(
      "dropped " + FormatCount(result.damaged_size(), "damaged entry", "damaged entries"));
}

}  // namespace

Command VerifyCommand() {
  Command command{"verify", "Read and check every value, and drop the damaged ones",
                  "The daemon goes on serving. Exits with 3 if any value was damaged."};
  AddFilterOptions(command, *command.Runs(Verify).mutable_filter());
  return command;
}

}  // namespace kerncache::cli
