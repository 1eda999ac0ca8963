// kerncache why

#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/output.h"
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
    default:
      return "cause unknown";
  }
}

void PrintMiss(const Explanations::Miss& miss) {
  fmt::print("{}: {}\n  {}{}\n", FormatAge(miss.time()), FormatKey(miss.key()), DescribeCause(miss),
             miss.differences().empty() ? "" : ", which differs in:");
  for (const Explanations::Difference& difference : miss.differences()) {
    fmt::print("    {}: wanted {}, stored {}\n", Printable(difference.field()),
               Quote(difference.wanted()), Quote(difference.stored()));
  }
}

struct WhyArguments {
  uint32_t limit = 20;
};

absl::Status Why(const WhyArguments& args, Context& context) {
  v1::ExplainMissesRequest request;
  request.set_limit(static_cast<int32_t>(std::min<uint32_t>(args.limit, INT32_MAX)));
  KC_ASSIGN_OR_RETURN(const auto response,
                      context.connection.Call<Explanations>(request, absl::Minutes(1)));
  if (context.json) {
    PrintJson(response);
  } else if (response.misses().empty()) {
    fmt::print(stderr, "You have had no misses since the daemon started.\n");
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
                  "The newest come first. The daemon remembers each user's last 200."};
  WhyArguments& args = command.Runs(Why);
  command.Option("--limit", "N", "How many to show (default: 20)", Into(args.limit));
  return command;
}

}  // namespace kerncache::cli
