#include "server/cache/reports.h"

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
  if (cache.tier() != nullptr) warnings = cache.tier()->health().warnings;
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

  for (const Counters::Reading& reading : cache.counters().Read()) {
    if (!policy->Allows(caller, Right::kRead, reading.space)) continue;
    v1::Stats::Activity& activity = *stats.add_activity();
    activity.set_namespace_(reading.space);
    activity.set_kind(reading.kind);
    auto& counters = *activity.mutable_counters();
    for (size_t i = 0; i < Counters::kCount; ++i) {
      if (reading.values[i] > 0) counters[kCounterInfo[i].name] = reading.values[i];
    }
  }
  for (const auto& [space, usage] : cache.store().usage()) {
    if (usage.used == 0 || !policy->Allows(caller, Right::kRead, space)) continue;
    v1::Stats::Usage& out = *stats.add_usage();
    out.set_namespace_(space);
    out.set_entries(usage.entries);
    out.set_size(usage.size);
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

v1::ListLeasesResponse ListLeases(Cache& cache, const Caller& caller) {
  const std::shared_ptr<const Policy> policy = cache.policy();
  v1::ListLeasesResponse response;
  for (const Leases::Lease& lease : cache.leases().List()) {
    if (!policy->Allows(caller, Right::kRead, lease.key.namespace_())) continue;
    v1::ListLeasesResponse::Lease& out = *response.add_leases();
    *out.mutable_key() = lease.key;
    Describe(lease.holder
                 ? *lease.holder
                 : Leases::Party{{"", "node " + lease.holding_node}, lease.waiters.front().since},
             *out.mutable_holder());
    for (const Leases::Party& waiter : lease.waiters) Describe(waiter, *out.add_waiters());
  }
  return response;
}

}  // namespace kerncache::cache
