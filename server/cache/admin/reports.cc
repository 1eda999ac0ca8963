#include "server/cache/admin/reports.h"

#include <algorithm>

#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::cache {
namespace {

void Describe(const Leases::Party& party, v1::ListLeasesResponse::Party& out) {
  out.set_user(party.process.first);
  out.set_process(party.process.second);
  *out.mutable_since() = ToProto(party.since);
}

}  // namespace

std::vector<std::string> Warnings(Cache& cache) {
  std::vector<std::string> warnings;
  if (cache.replicator() != nullptr) warnings = cache.replicator()->health().warnings;
  std::ranges::move(cache.policy()->Warnings(), std::back_inserter(warnings));
  const store::DataDir& directory = cache.store().directory();
  if (const absl::Status disk = directory.CheckFreeSpace(); !disk.ok()) {
    warnings.emplace_back(Message(disk));
  }
  for (const std::filesystem::path& damaged : directory.DamagedDatabases()) {
    warnings.push_back(fmt::format(
        "a damaged database was set aside as {}: stop the daemon and run `kerncached --repair`",
        damaged.string()));
  }
  return warnings;
}

v1::Stats GetStats(Cache& cache, const Caller& caller) {
  const std::shared_ptr<const Policy> policy = cache.policy();
  const std::shared_ptr<const store::Budget> budget = cache.store().budget();
  v1::Stats stats;
  stats.set_max_size(budget->max_size);
  stats.set_disk_size(cache.store().directory().DatabaseSize());
  *stats.mutable_count_start_time() = ToProto(cache.count_start());

  for (const Counters::Reading& reading : cache.counters().Read()) {
    if (!policy->Allows(caller, Right::kRead, reading.space)) continue;
    *stats.add_activity() = reading.ToActivity();
  }
  for (const auto& [space, usage] : cache.store().usage()) {
    if (usage.used == 0 || !policy->Allows(caller, Right::kRead, space)) continue;
    v1::Stats::Usage& out = *stats.add_usage();
    out.set_namespace_(space);
    v1::Total hidden;
    for (const v1::Entry& list : cache.labels().Lists(space).value_or(std::vector<v1::Entry>())) {
      hidden.set_entries(hidden.entries() + 1);
      hidden.set_size(hidden.size() + list.size());
    }
    out.set_entries(usage.entries - std::min(usage.entries, hidden.entries()));
    out.set_size(usage.size - std::min(usage.size, hidden.size()));
    out.set_used(usage.used);
    out.set_quota(budget->QuotaOf(space));
  }
  const bool sees_everyone = policy->IsAdmin(caller);
  for (const Admission::Client& client : cache.admission().clients()) {
    if (!sees_everyone && client.name != caller.name) continue;
    v1::Stats::Client& out = *stats.add_clients();
    out.set_name(client.name);
    out.set_requests(client.requests);
    out.set_active(client.active);
  }
  return stats;
}

v1::ListRunsResponse ListRuns(Cache& cache, const Caller& caller) {
  constexpr size_t kMaxListed = 1000;
  std::vector<v1::Run> runs;
  for (const std::string& user :
       cache.policy()->IsAdmin(caller) ? cache.runs().users() : std::vector{caller.name}) {
    std::ranges::move(cache.runs().Of(user), std::back_inserter(runs));
  }
  std::ranges::sort(runs, std::greater(), [](auto& run) { return FromProto(run.start_time()); });
  runs.resize(std::min(runs.size(), kMaxListed));
  v1::ListRunsResponse response;
  response.mutable_runs()->Add(runs.begin(), runs.end());
  return response;
}

v1::ListLeasesResponse ListLeases(Cache& cache, const Caller& caller) {
  const std::shared_ptr<const Policy> policy = cache.policy();
  v1::ListLeasesResponse response;
  for (const Leases::Lease& lease : cache.leases().List()) {
    if (!policy->Allows(caller, Right::kRead, lease.key.namespace_())) continue;
    v1::ListLeasesResponse::Lease& out = *response.add_leases();
    *out.mutable_key() = lease.key;
    Describe(lease.holder ? *lease.holder
                          : Leases::Party{{"", lease.HolderName()}, lease.waiters.front().since},
             *out.mutable_holder());
    for (const Leases::Party& waiter : lease.waiters) Describe(waiter, *out.add_waiters());
  }
  return response;
}

}  // namespace kerncache::cache
