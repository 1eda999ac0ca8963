#include "server/cache/admin/reports.h"

#include <algorithm>

#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/cache/requests.h"

namespace kerncache::cache {
namespace {

void Describe(const Leases::Party& party, v1::ListLeasesResponse::Party& out) {
  out.set_user(party.process.first);
  out.set_process(party.process.second);
  *out.mutable_since() = ToProto(party.since);
}

// Returns them with the time from which they really count.
std::pair<std::vector<Counters::Reading>, absl::Time> CountsSince(Cache& cache, absl::Time time) {
  if (time <= cache.count_start()) return {cache.counters().Read(), cache.count_start()};
  Counters sums;
  for (const CounterHistory::Hour& hour : cache.counter_history().Since(time)) {
    for (const Counters::Reading& reading : hour.added) sums.Add(reading);
  }
  return {sums.Read(), cache.counter_history().StartFor(time)};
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

absl::StatusOr<v1::Stats> GetStats(Cache& cache, const Caller& caller,
                                   const v1::GetStatsRequest& request) {
  KC_RETURN_IF_ERROR(CheckRequest(request));
  const std::shared_ptr<const Policy> policy = cache.policy();
  const std::shared_ptr<const store::Budget> budget = cache.store().budget();
  auto [readings, start] =
      request.has_since() ? CountsSince(cache, cache.store().now() - FromProto(request.since()))
                          : std::pair(cache.counters().Read(), cache.count_start());
  std::erase_if(readings, [&](const Counters::Reading& reading) {
    return !policy->Allows(caller, Right::kRead, reading.space);
  });
  v1::Stats stats = ToStats(readings, start);
  stats.set_max_size(budget->max_size);
  stats.set_disk_size(cache.store().directory().DatabaseSize());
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

absl::StatusOr<v1::ListLeasesResponse> ListLeases(Cache& cache, const Caller& caller,
                                                  const v1::ListLeasesRequest& /*request*/) {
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
