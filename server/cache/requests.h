// The limits on what a request may say. Each check is INVALID_ARGUMENT, naming the cause.

#ifndef KERNCACHE_SERVER_CACHE_REQUESTS_H_
#define KERNCACHE_SERVER_CACHE_REQUESTS_H_

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cache {

inline constexpr char kDefaultKind[] = "blob";
inline constexpr absl::Duration kMaxDuration = absl::Hours(100 * 366 * 24);

absl::Status CheckRequest(const v1::Key& key);
absl::Status CheckRequest(const v1::GetRequest& request);
absl::Status CheckRequest(const v1::PutHeader& header);
absl::Status CheckRequest(const v1::LeaseRequest& request);
absl::Status CheckRequest(const v1::ReportRequest& request);
absl::Status CheckRequest(const v1::RunIdentity& run);
absl::Status CheckRequest(const v1::Filter& filter);
absl::Status CheckRequest(const v1::GetStatsRequest& request);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REQUESTS_H_
