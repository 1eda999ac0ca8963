// kerncache why

#include <algorithm>

#include "absl/strings/str_join.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/report/verdict.h"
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
    case Explanations::GONE:
      return "used by an earlier run, and evicted or removed since";
    case Explanations::NOT_STORED_EARLIER:
      return "missed by an earlier run too, which did not store it";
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

// Hashes, and all but the first few differences, are only named.
std::string DescribeDifferences(const Explanations::Miss& miss) {
  constexpr int kMaxShown = 3, kMaxNamed = 6;
  std::string text;
  std::vector<std::string> named;
  int shown = 0;
  for (const Explanations::Difference& difference : miss.differences()) {
    if (shown == kMaxShown || IsDigest(difference.wanted()) || IsDigest(difference.stored())) {
      named.push_back(Printable(difference.field()));
      continue;
    }
    const size_t start = SharedStart(difference.wanted(), difference.stored());
    const auto quoted = [start](const std::string& value) {
      return Quote((start > 0 ? "... " : "") + value.substr(start));
    };
    text += fmt::format("    {}: wanted {}, stored {}\n", Printable(difference.field()),
                        quoted(difference.wanted()), quoted(difference.stored()));
    ++shown;
  }
  if (named.empty()) return text;
  if (std::ssize(named) > kMaxNamed) {
    named[kMaxNamed - 1] = fmt::format("{} more", named.size() - kMaxNamed + 1);
    named.resize(kMaxNamed);
  }
  return text + fmt::format("    {}{}\n", shown > 0 ? "and in " : "", absl::StrJoin(named, ", "));
}

void PrintMiss(const Explanations::Miss& miss) {
  fmt::print("{}: {}\n  {}{}\n{}", FormatAge(miss.time()), FormatKey(miss.key()),
             DescribeCause(miss),
             miss.differences().empty() ? "" : ", which differs in:", DescribeDifferences(miss));
}

// Those of the run that has the newest miss, if that is still on record.
absl::Status PrintCauses(const Explanations::Miss& newest, Connection& connection) {
  if (newest.run_id().empty()) return absl::OkStatus();
  const auto report = FetchReport(connection, newest.run_id(), newest.label());
  if (absl::IsNotFound(report.status())) return absl::OkStatus();
  KC_RETURN_IF_ERROR(report.status());
  if (!report->causes().empty()) {
    fmt::print("Why {} missed (run {}, {}):\n{}\nEach miss, the newest first:\n",
               Printable(newest.label()), Printable(newest.run_id()), FormatStart(report->run()),
               RenderCauses(*report));
  }
  return absl::OkStatus();
}

struct WhyArguments {
  uint32_t limit = 20;
  std::string run;
  std::string label;
};

absl::Status Why(const WhyArguments& args, Context& context) {
  if (!args.run.empty()) {  // A run that does not exist is an error.
    KC_RETURN_IF_ERROR(FetchReport(context.connection, args.run, "").status());
  }
  v1::ExplainMissesRequest request;
  request.set_run_id(args.run);
  request.set_label(args.label);
  request.set_limit(static_cast<int32_t>(std::min<uint32_t>(args.limit, INT32_MAX)));
  KC_ASSIGN_OR_RETURN(const auto response,
                      context.connection.Call<Explanations>(request, absl::Minutes(1)));
  if (context.json) {
    PrintJson(response);
  } else if (response.misses().empty()) {
    fmt::print(stderr, "You have had no misses{}.\n",
               args.run.empty() && args.label.empty() ? "" : " there");
  } else {
    KC_RETURN_IF_ERROR(PrintCauses(response.misses(0), context.connection));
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
  Command command{
      "why", "Give the cause of each of your recent misses",
      "It leads with the causes that `kerncache report` gives. The daemon remembers each "
      "user's last\n200 misses, and the first few of each earlier run."};
  WhyArguments& args = command.Runs(Why);
  command.Option("--limit", "N", "How many to show (default: 20)", Into(args.limit));
  command.Option("--run", "RUN", "Only those of one run, as `kerncache runs` names it",
                 IntoRunId(args.run));
  command.Option("--label", "NAME", "Only those of runs with this label", IntoLabel(args.label));
  return command;
}

}  // namespace kerncache::cli
