// Operations on all the entries that match a filter and that the caller may access. Thread-safe.

#ifndef KERNCACHE_SERVER_CACHE_ADMIN_BULK_OPERATIONS_H_
#define KERNCACHE_SERVER_CACHE_ADMIN_BULK_OPERATIONS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kerncache/v1/admin.pb.h"
#include "server/cache/cache.h"

namespace kerncache::cache {

absl::StatusOr<v1::ListResponse> List(Cache& cache, const Caller& caller,
                                      const v1::ListRequest& request);

absl::StatusOr<v1::Total> Purge(Cache& cache, const Caller& caller,
                                const v1::PurgeRequest& request);

absl::StatusOr<v1::Total> PinMatching(Cache& cache, const Caller& caller,
                                      const v1::PinMatchingRequest& request);

// Each of these reports about once a second and at the end, and stops if `report` returns false.
absl::Status Verify(Cache& cache, const Caller& caller, const v1::VerifyRequest& request,
                    absl::FunctionRef<bool(const v1::VerifyProgress&)> report);
absl::Status Prefetch(Cache& cache, const Caller& caller, const v1::PrefetchRequest& request,
                      absl::FunctionRef<bool(const v1::PrefetchProgress&)> report);
absl::Status PurgeRemote(Cache& cache, const Caller& caller, const v1::PurgeRemoteRequest& request,
                         absl::FunctionRef<bool(const v1::Total&)> report);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ADMIN_BULK_OPERATIONS_H_
