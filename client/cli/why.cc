// kerncache why

#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/selection.h"
#include "common/text.h"
#include "fmt/core.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {
namespace {

using Explanations = v1::ExplainMissesResponse;

std::string DescribeCause(const Explanations::Miss& miss) {
  switch (miss.cause()) {
    case Explanations::NEVER_STORED:
      return "never stored";
    case Explanations::EVICTED:
      return "evicted " + FormatAge(miss.removal_time());
    case Explanations::EXPIRED:
      return "expired " + FormatAge(miss.removal_time());
    case Explanations::DELETED:
      return "deleted " + FormatAge(miss.removal_time());
    case Explanations::DAMAGED:
      return "found damaged and dropped " + FormatAge(miss.removal_time());
    case Explanations::OTHER_RANK:
      return miss.nearest().has_rank() ? fmt::format("stored for rank {}", miss.nearest().rank())
                                       : "stored as shared, without a rank";
    case Explanations::OTHER_CONFIG:
      return "stored under the config hash " + Quote(miss.nearest().config_hash());
    case Explanations::OTHER_NAME:
      return "a similar entry is stored as " + Quote(miss.nearest().name());
    case Explanations::REJECTED:
      return "stored, but rejected: " + Printable(miss.reason());
    case Explanations::BYPASSED:
      return (miss.key().kind() == "gemm" ? "left to PyTorch: " : "cannot be cached: ") +
             Printable(miss.reason());
    default:
      return "cause unknown";
  }
}

// Of two lists of words, such as a graph's ops, a long start that they share would fill the line.
// Returns where to begin: at the last word that they have in common.
size_t SharedStart(std::string_view a, std::string_view b) {
  constexpr size_t kShortEnough = 40;
  const size_t same = std::ranges::mismatch(a, b).in1 - a.begin();
  const size_t last_space = a.substr(0, same).rfind(' ');
  if (same < kShortEnough || last_space == std::string_view::npos) return 0;
  return a.substr(0, last_space).rfind(' ') + 1;  // 0 if there is no earlier space.
}

void PrintMiss(const Explanations::Miss& miss) {
  fmt::print("{}: {}\n  {}{}\n", FormatAge(miss.time()), FormatKey(miss.key()), DescribeCause(miss),
             miss.differences().empty() ? "" : ", which differs in:");
  for (const Explanations::Difference& difference : miss.differences()) {
    const size_t start = SharedStart(difference.wanted(), difference.stored());
    const auto shown = [start](const std::string& value) {
      return Quote((start > 0 ? "... " : "") + value.substr(start));
    };
    fmt::print("    {}: wanted {}, stored {}\n", Printable(difference.field()),
               shown(difference.wanted()), shown(difference.stored()));
  }
}

struct WhyArguments {
  uint32_t limit = 20;
  std::optional<std::string> run;
  std::string label;
};

absl::Status CheckRunExists(const std::string& id, Connection& connection) {
  KC_ASSIGN_OR_RETURN(const auto all, connection.Call<v1::ListRunsResponse>(v1::ListRunsRequest()));
  if (std::ranges::any_of(all.runs(), [&](const v1::Run& run) { return run.id() == id; })) {
    return absl::OkStatus();
  }
  return absl::NotFoundError(fmt::format("there is no run {}; see kerncache runs", Quote(id)));
}

absl::Status Why(const WhyArguments& args, Context& context) {
  if (args.run) KC_RETURN_IF_ERROR(CheckRunExists(*args.run, context.connection));
  v1::ExplainMissesRequest request;
  request.set_run_id(args.run.value_or(""));
  request.set_label(args.label);
  request.set_limit(static_cast<int32_t>(std::min<uint32_t>(args.limit, INT32_MAX)));
  KC_ASSIGN_OR_RETURN(const auto response,
                      context.connection.Call<Explanations>(request, absl::Minutes(1)));
  if (context.json) {
    PrintJson(response);
  } else if (response.misses().empty()) {
    fmt::print(stderr, "You have had no misses{}.\n",
               args.run || !args.label.empty() ? " there" : "");
  } else {
    std::ranges::for_each(response.misses(), PrintMiss);
    KC_ASSIGN_OR_RETURN(const auto daemon,
                        context.connection.Call<v1::DaemonStatus>(v1::GetStatusRequest()));
    if (!daemon.remote().empty()) {
      fmt::print("\nThese causes are this node's. `kerncache stats` counts the lookups in {}.\n",
                 Printable(daemon.remote()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Command WhyCommand() {
  Command command{"why", "Give the cause of each of your recent misses",
                  "The newest come first. The daemon remembers each user's last 200, and the "
                  "first\nfew of each earlier run."};
  WhyArguments& args = command.Runs(Why);
  command.Option("--limit", "N", "How many to show (default: 20)", Into(args.limit));
  command.Option("--run", "RUN", "Only those of one run, as `kerncache runs` names it",
                 [&args](const std::string& word) { return Into(args.run.emplace())(word); });
  command.Option("--label", "NAME", "Only those of runs with this label", IntoLabel(args.label));
  return command;
}

}  // namespace kerncache::cli
