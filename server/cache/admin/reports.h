// What the cache says about itself. A caller learns only of namespaces that it may read.
// Thread-safe.

#ifndef KERNCACHE_SERVER_CACHE_ADMIN_REPORTS_H_
#define KERNCACHE_SERVER_CACHE_ADMIN_REPORTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/admin.pb.h"
#include "server/cache/cache.h"

namespace kerncache::cache {

// What keeps the cache from working fully.
std::vector<std::string> Warnings(Cache& cache);

absl::StatusOr<v1::Stats> GetStats(Cache& cache, const Caller& caller,
                                   const v1::GetStatsRequest& request);

absl::StatusOr<v1::ListLeasesResponse> ListLeases(Cache& cache, const Caller& caller,
                                                  const v1::ListLeasesRequest& request);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ADMIN_REPORTS_H_
