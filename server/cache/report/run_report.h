// What the cache says of runs. A user learns only of their own, and an admin of all. Thread-safe.

#ifndef KERNCACHE_SERVER_CACHE_REPORT_RUN_REPORT_H_
#define KERNCACHE_SERVER_CACHE_REPORT_RUN_REPORT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cache/cache.h"
#include "server/cache/report/explainer.h"

namespace kerncache::cache {

// The one that started last comes first. An empty label or id matches all.
std::vector<v1::Run> VisibleRuns(Cache& cache, const Caller& caller, const std::string& label = "",
                                 const std::string& id = "");

absl::StatusOr<v1::ListRunsResponse> ListRuns(Cache& cache, const Caller& caller,
                                              const v1::ListRunsRequest& request);

absl::StatusOr<v1::RunReport> ReportOn(Cache& cache, v1::Run summary, Explainer& explainer,
                                       bool with_timeline);

absl::StatusOr<v1::RunReport> GetRunReport(Cache& cache, const Caller& caller,
                                           const v1::GetRunReportRequest& request);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_RUN_REPORT_H_
