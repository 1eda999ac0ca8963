#include "server/daemon/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include "fmt/core.h"

namespace kerncache::daemon {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

class Collector : public prometheus::Collectable {
 public:
  explicit Collector(cache::Cache* cache) : cache_(*cache) {}

  Families Collect() const override {
    Families families;
    AddCounters(families);
    AddGauges(families);
    return families;
  }

 private:
  void AddCounters(Families& families) const {
    // A series that starts at zero lets Prometheus see its first increase.
    std::map<std::string, std::array<uint64_t, cache::Counters::kCount>> by_kind;
    for (const std::string_view kind : cache::Counters::kKinds) by_kind[std::string(kind)] = {};
    for (const cache::Counters::Reading& reading : cache_.counters().Read()) {
      for (size_t i = 0; i < reading.values.size(); ++i)
        by_kind[reading.kind][i] += reading.values[i];
    }
    for (size_t i = 0; i < cache::Counters::kCount; ++i) {
      const auto& [name, description] = cache::kCounterInfo[i];
      families.push_back(
          {fmt::format("kerncache_{}_total", name), description, prometheus::MetricType::Counter});
      for (const auto& [kind, values] : by_kind) {
        prometheus::ClientMetric& metric = families.back().metric.emplace_back();
        metric.label = {{"kind", kind}};
        metric.counter.value = static_cast<double>(values[i]);
      }
    }
  }

  void AddGauges(Families& families) const {
    auto add = [&](const char* name, const char* description, uint64_t value) {
      families.push_back(
          {fmt::format("kerncache_{}", name), description, prometheus::MetricType::Gauge});
      families.back().metric.emplace_back().gauge.value = static_cast<double>(value);
    };
    auto sum = [](const auto& items, auto value_of) {
      uint64_t total = 0;
      for (const auto& item : items) total += value_of(item);
      return total;
    };
    const store::Store& store = cache_.store();
    const store::UsageMap usage = store.usage();
    const std::vector<cache::Leases::Lease> leases = cache_.leases().List();
    add("entries", "Stored entries.", sum(usage, [](auto& u) { return u.second.entries; }));
    add("value_bytes", "The size of the stored values, before compression and sharing.",
        sum(usage, [](auto& u) { return u.second.size; }));
    add("used_bytes", "What counts against the budget.",
        sum(usage, [](auto& u) { return u.second.used; }));
    add("index_bytes", "What the index of the entries takes in memory.", store::TotalMemory(usage));
    add("max_bytes", "The budget.", store.budget()->max_size);
    add("disk_bytes", "The size of the database.", store.directory().DatabaseSize());
    add("disk_full", "1 while writes are stopped for lack of disk space.",
        store.directory().CheckFreeSpace().ok() ? 0 : 1);
    add("salvages", "How often damage has had the database rebuilt since the daemon started.",
        store.salvages());
    add("damaged_databases", "Databases that were set aside and await repair.",
        store.directory().DamagedDatabases().size());
    add("leases", "Values that are being made.", leases.size());
    add("lease_waiters", "Callers that wait for them.",
        sum(leases, [](auto& lease) { return lease.waiters.size(); }));
    const cache::Replicator::Health tier =
        cache_.replicator() ? cache_.replicator()->health() : cache::Replicator::Health();
    add("remote_down", "1 while the bucket is out of use because it fails.", tier.down ? 1 : 0);
    add("remote_queued", "Values that wait to be written to the bucket.", tier.queued);
  }

  cache::Cache& cache_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& address,
                                                                    cache::Cache* cache) try {
  return std::unique_ptr<MetricsServer>(new MetricsServer(address, cache));
} catch (const std::exception&) {
  return absl::FailedPreconditionError(
      fmt::format("cannot listen on {}: the address is in use, or not this machine's", address));
}

MetricsServer::MetricsServer(const std::string& address, cache::Cache* cache)
    : collector_(std::make_shared<Collector>(cache)),
      exposer_(std::make_unique<prometheus::Exposer>(address)) {
  exposer_->RegisterCollectable(collector_);
}

MetricsServer::~MetricsServer() = default;

}  // namespace kerncache::daemon
