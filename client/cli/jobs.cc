// kerncache jobs

#include "client/cli/commands.h"
#include "client/cli/gemm_output.h"
#include "common/text.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

struct JobsArguments {
  std::vector<uint32_t> cancel;
};

absl::Status Jobs(const JobsArguments& args, Context& context) {
  for (const uint32_t id : args.cancel) KC_RETURN_IF_ERROR(context.client.CancelJob(id));
  if (!args.cancel.empty()) return absl::OkStatus();

  KC_ASSIGN_OR_RETURN(const v1::ListJobsResponse response, context.client.ListJobs());
  if (context.json) {
    PrintJson(response);
  } else if (response.gpus().empty()) {
    fmt::print("This daemon cannot tune: {}\n", Printable(response.unavailable_reason()));
  } else {
    Table gpus({">GPU", "MODEL", "STATE", "BUS"});
    for (const v1::ListJobsResponse::Gpu& gpu : response.gpus()) {
      const char* const rest = gpu.unavailable_reason().empty() ? "idle" : "unusable";
      gpus.Add({std::to_string(gpu.index()), gpu.model(), gpu.busy() ? "tuning" : rest,
                gpu.pci_bus_id()});
    }
    gpus.Print();
    for (const v1::ListJobsResponse::Gpu& gpu : response.gpus()) {
      if (!gpu.unavailable_reason().empty())
        fmt::print("{}\n", Printable(gpu.unavailable_reason()));
    }
    if (!response.jobs().empty()) fmt::print("\n{}", JobTable(response).Render());
  }
  return absl::OkStatus();
}

}  // namespace

Command JobsCommand() {
  Command command{"jobs", "List the tuner's GPUs and jobs, or cancel jobs",
                  "You see the jobs that you asked for. Admins see all."};
  JobsArguments& args = command.Runs(Jobs);
  const auto add = [&args](const std::string& word) {
    return Into(args.cancel.emplace_back())(word);
  };
  command.Option("--cancel", "JOB", "End this job", add).repeated = true;
  return command;
}

}  // namespace kerncache::cli
