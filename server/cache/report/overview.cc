#include "server/cache/report/overview.h"

#include <algorithm>

#include "common/paths.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "kerncache/v1/tuner.pb.h"
#include "server/cache/admin/selection.h"
#include "server/cache/admin/summary.h"
#include "server/cache/report/run_report.h"

namespace kerncache::cache {
namespace {

constexpr absl::Duration kOverviewLength = absl::Hours(30 * 24);
constexpr size_t kCostliestRuns = 20;
constexpr size_t kMaxGemms = 100;

void AddHours(Cache& cache, const Caller& caller, absl::Time since, v1::Overview& overview) {
  const std::shared_ptr<const Policy> policy = cache.policy();
  for (const auto& [start, added] : cache.counter_history().Since(since)) {
    uint64_t hits = 0, misses = 0, saved = 0;
    for (const Counters::Reading& reading : added) {
      if (!policy->Allows(caller, Right::kRead, reading.space)) continue;
      const uint64_t rejected = std::min(reading[Counter::kRejected], reading[Counter::kHits]);
      hits += reading[Counter::kHits] - rejected;
      misses += reading[Counter::kMisses] + rejected;
      saved += reading[Counter::kSavedMilliseconds];
    }
    if (hits + misses + saved == 0) continue;
    v1::Overview::Hour& hour = *overview.add_hours();
    *hour.mutable_start_time() = ToProto(start);
    hour.set_hits(hits);
    hour.set_misses(misses);
    *hour.mutable_saved() = ToProto(absl::Milliseconds(saved));
  }
}

absl::Status AddRuns(Cache& cache, const Caller& caller, absl::Time since, v1::Overview& overview) {
  const PerUserSemaphore::Slot slot = cache.admission().scans().Acquire(caller.name);
  std::vector<v1::Run> runs = VisibleRuns(cache, caller);
  std::erase_if(runs, [&](const v1::Run& run) { return FromProto(run.last_time()) < since; });
  overview.set_runs(runs.size());
  std::erase_if(runs, [](const v1::Run& run) { return !run.has_compiled(); });
  std::ranges::sort(runs, std::greater(), [](const v1::Run& run) {
    return FromProto(run.compiling()) + FromProto(run.tuning());
  });
  runs.resize(std::min(runs.size(), kCostliestRuns));
  Explainer explainer(&cache, &caller);
  for (v1::Run& run : runs) {
    KC_ASSIGN_OR_RETURN(const v1::RunReport report,
                        ReportOn(cache, std::move(run), explainer, /*with_timeline=*/false));
    if (report.causes().empty()) continue;
    v1::Overview::CostlyMiss& miss = *overview.add_costliest_misses();
    *miss.mutable_run() = report.run();
    *miss.mutable_cause() = report.causes(0);
  }
  std::ranges::sort(*overview.mutable_costliest_misses(), std::greater(),
                    [](const auto& miss) { return FromProto(miss.cause().time()); });
  return absl::OkStatus();
}

absl::Status AddGemm(Cache& cache, const v1::Key& key, uint64_t hits, v1::Overview& overview) {
  v1::GetRequest request;
  *request.mutable_key() = key;
  request.set_peek(true);
  KC_ASSIGN_OR_RETURN(const std::optional<std::string> bytes,
                      cache.GetBytes(Caller::Daemon(), request));
  v1::TuneResult result;
  if (!bytes || !result.ParseFromString(*bytes) || result.timings().empty())
    return absl::OkStatus();
  v1::Overview::Gemm& gemm = *overview.add_gemms();
  gemm.set_problem(key.name());
  gemm.set_gpu_model(result.gpu_model());
  gemm.set_microseconds(result.timings(0).microseconds());
  gemm.set_cublas_microseconds(result.cublas_microseconds());
  gemm.set_hits(hits);
  return absl::OkStatus();
}

absl::Status AddEntries(Cache& cache, const Caller& caller, v1::Overview& overview) {
  const v1::Filter all;
  KC_ASSIGN_OR_RETURN(const auto selection,
                      Selection::Local(cache, caller, Selection::Purpose::kRead, all));
  KC_ASSIGN_OR_RETURN(Summary by_namespace,
                      Summary::By({v1::SummarizeRequest::NAMESPACE}, &selection));
  KC_ASSIGN_OR_RETURN(Summary by_label, Summary::By({v1::SummarizeRequest::LABEL}, &selection));
  KC_ASSIGN_OR_RETURN(Summary by_torch, Summary::By({v1::SummarizeRequest::TORCH}, &selection));
  std::multimap<uint64_t, v1::Key, std::greater<>> gemms;  // By their hits.
  KC_RETURN_IF_ERROR(selection.ForEachLocal([&](const v1::Entry& entry) {
    for (Summary* summary : {&by_namespace, &by_label, &by_torch}) {
      KC_RETURN_IF_ERROR(summary->Add(entry));
    }
    if (entry.key().namespace_() == kTunedNamespace && entry.key().kind() == "gemm") {
      gemms.emplace(entry.hits(), entry.key());
      if (gemms.size() > kMaxGemms) gemms.erase(std::prev(gemms.end()));
    }
    return absl::OkStatus();
  }));
  *overview.mutable_by_namespace() = by_namespace.Finish();
  *overview.mutable_by_label() = by_label.Finish();
  *overview.mutable_by_torch() = by_torch.Finish();
  for (const auto& [hits, key] : gemms) KC_RETURN_IF_ERROR(AddGemm(cache, key, hits, overview));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::Overview> GetOverview(Cache& cache, const Caller& caller,
                                         const v1::GetOverviewRequest& /*request*/) {
  const absl::Time since = cache.store().now() - kOverviewLength;
  v1::Overview overview;
  overview.set_host(Printable(HostName()));
  *overview.mutable_time() = ToProto(cache.store().now());
  overview.set_max_size(cache.store().budget()->max_size);
  overview.set_disk_size(cache.store().directory().DatabaseSize());
  AddHours(cache, caller, since, overview);
  KC_RETURN_IF_ERROR(AddRuns(cache, caller, since, overview));
  KC_RETURN_IF_ERROR(AddEntries(cache, caller, overview));
  return overview;
}

}  // namespace kerncache::cache
