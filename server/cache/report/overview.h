#ifndef KERNCACHE_SERVER_CACHE_REPORT_OVERVIEW_H_
#define KERNCACHE_SERVER_CACHE_REPORT_OVERVIEW_H_

#include "absl/status/statusor.h"
#include "server/cache/cache.h"

namespace kerncache::cache {

// Covers the namespaces that the caller may read, and the runs that it may list. Thread-safe.
absl::StatusOr<v1::Overview> GetOverview(Cache& cache, const Caller& caller,
                                         const v1::GetOverviewRequest& request);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_OVERVIEW_H_
