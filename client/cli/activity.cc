// kerncache stats, kerncache leases

#include "client/cli/activity.h"

#include <algorithm>

#include "client/cli/commands.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

// A report can follow a hit whose count was lost in a crash.
uint64_t RejectedHits(Counters& counters) {
  return std::min(counters["rejected"], counters["hits"]);
}

std::vector<std::string> KindRow(const std::string& kind, Counters& counters) {
  const uint64_t saved = counters["saved_milliseconds"];
  return {kind,
          FormatNumber(counters["hits"] - RejectedHits(counters)),
          FormatNumber(counters["misses"] + RejectedHits(counters)),
          FormatHitRate(counters),
          FormatNumber(counters["puts"]),
          FormatNumber(counters["compiles_avoided"]),
          saved == 0 ? "-" : kerncache::FormatDuration(absl::Milliseconds(saved))};
}

// Returns the counters of all kinds together.
Counters PrintKinds(const v1::Stats& stats) {
  Table table(
      {"KIND", ">HITS", ">MISSES", ">HIT RATE", ">PUTS", ">AVOIDED BY LEASE", ">TIME SAVED"});
  Counters total;
  for (auto& [kind, counters] : CountersByKind(stats)) {
    table.Add(KindRow(kind, counters));
    counters["rejected"] = RejectedHits(counters);
    for (const auto& [name, value] : counters) total[name] += value;
  }
  table.Add(KindRow("(total)", total));
  table.Print();
  return total;
}

void PrintNamespaces(const v1::Stats& stats) {
  Table table({"NAMESPACE", ">ENTRIES", ">SIZE", ">STORED", ">QUOTA"});
  for (const v1::Stats::Usage& usage : stats.usage()) {
    table.Add({usage.namespace_(), FormatNumber(usage.entries()), FormatSize(usage.size()),
               FormatSize(usage.used()), usage.quota() == 0 ? "-" : FormatSize(usage.quota())});
  }
  if (!table.empty()) fmt::print("\n{}", table.Render());
}

std::string DescribeBucketUse(Counters& total) {
  return fmt::format("{}, {}, {} rejected; {} uploaded, {} dropped",
                     FormatCount(total["remote_hits"], "hit", "hits"),
                     FormatCount(total["remote_misses"], "miss", "misses"),
                     FormatNumber(total["remote_rejected"]), FormatNumber(total["remote_uploads"]),
                     FormatNumber(total["remote_dropped"]));
}

void PrintTotals(const v1::Stats& stats, const v1::DaemonStatus& daemon, Counters& total) {
  uint64_t size = 0;
  uint64_t used = 0;
  for (const v1::Stats::Usage& usage : stats.usage()) {
    size += usage.size();
    used += usage.used();
  }
  Table table({"", ""});
  table.Add({"Values", fmt::format("{}, stored in {}", FormatSize(size), FormatSize(used)) +
                           (used < size ? fmt::format(" ({})", FormatPercent(used, size)) : "")});
  table.Add({"Disk", FormatDiskUse(stats)});
  table.Add({"Traffic", fmt::format("{} read, {} written", FormatSize(total["read_bytes"]),
                                    FormatSize(total["written_bytes"]))});
  table.Add({"Dropped",
             fmt::format("{} evicted, {} expired, {} damaged, {}", FormatNumber(total["evictions"]),
                         FormatNumber(total["expirations"]), FormatNumber(total["damaged"]),
                         FormatCount(total["failed_puts"], "failed put", "failed puts"))});
  if (total["rejected"] > 0) {
    table.Add({"Rejected", fmt::format("{}, counted as missed: see kerncache why",
                                       FormatCount(total["rejected"], "value", "values"))});
  }
  if (total["bypassed"] > 0) {
    table.Add({"Bypassed", fmt::format("{} that cannot be cached: see kerncache why",
                                       FormatCount(total["bypassed"], "value", "values"))});
  }
  table.Add({"Counted", "for " + FormatSince(stats.count_start_time())});
  if (!daemon.remote().empty()) {
    table.Add({RemoteHeading(daemon.remote()),
               fmt::format("{}: {}", daemon.remote(), DescribeBucketUse(total))});
  }
  fmt::print("\n{}", table.Render());
}

absl::Status Stats(const v1::GetStatsRequest& request, Context& context) {
  KC_ASSIGN_OR_RETURN(const auto stats, context.connection.Call<v1::Stats>(request));
  if (context.json) {
    PrintJson(stats);
    return absl::OkStatus();
  }
  KC_ASSIGN_OR_RETURN(const auto daemon,
                      context.connection.Call<v1::DaemonStatus>(v1::GetStatusRequest()));
  Counters total = PrintKinds(stats);
  PrintNamespaces(stats);
  PrintTotals(stats, daemon, total);
  return absl::OkStatus();
}

absl::Status Leases(Context& context) {
  KC_ASSIGN_OR_RETURN(const auto response,
                      context.connection.Call<v1::ListLeasesResponse>(v1::ListLeasesRequest()));
  if (context.json) {
    PrintJson(response);
  } else if (response.leases().empty()) {
    fmt::print(stderr, "Nothing is being made.\n");
  } else {
    LeaseTable(response).Print();
  }
  return absl::OkStatus();
}

}  // namespace

std::map<std::string, Counters> CountersByKind(const v1::Stats& stats) {
  std::map<std::string, Counters> kinds;
  for (const v1::Stats::Activity& activity : stats.activity()) {
    for (const auto& [name, value] : activity.counters()) kinds[activity.kind()][name] += value;
  }
  return kinds;
}

std::string FormatHitRate(Counters& counters) {
  const uint64_t hits = counters["hits"];
  return FormatPercent(hits - RejectedHits(counters), hits + counters["misses"]);
}

std::string FormatDiskUse(const v1::Stats& stats) {
  return fmt::format("{} of {} ({})", FormatSize(stats.disk_size()), FormatSize(stats.max_size()),
                     FormatPercent(stats.disk_size(), stats.max_size()));
}

Table LeaseTable(const v1::ListLeasesResponse& response) {
  Table table({"STATE", ">FOR", "USER", "PROCESS", "KIND", ">RANK", "NAME"});
  for (const v1::ListLeasesResponse::Lease& lease : response.leases()) {
    const v1::Key& key = lease.key();
    const v1::ListLeasesResponse::Party& holder = lease.holder();
    table.Add({"making", FormatSince(holder.since()), holder.user(), holder.process(), key.kind(),
               FormatRank(key), key.name()});
    for (const v1::ListLeasesResponse::Party& waiter : lease.waiters()) {
      table.Add({"  waiting", FormatSince(waiter.since()), waiter.user(), waiter.process()});
    }
  }
  return table;
}

Command StatsCommand() {
  Command command{"stats", "Show hit rates, time saved and disk use",
                  "Counts outlive a restart, and cover the namespaces that you may read. A value "
                  "that its reader\nrejected counts as a miss. TIME SAVED is wall time."};
  v1::GetStatsRequest& request = command.Runs(Stats);
  command.Option("--since", "TIME", "Count only the last 7d, say, in whole hours",
                 [&request](const std::string& word) -> absl::Status {
                   KC_ASSIGN_OR_RETURN(const absl::Duration since, ParseDuration(word));
                   *request.mutable_since() = ToProto(since);
                   return absl::OkStatus();
                 });
  return command;
}

Command LeasesCommand() {
  return {"leases", "Show what is being compiled, and who waits for it",
          "Waiters are listed in the order in which they would take over.", Leases};
}

}  // namespace kerncache::cli
