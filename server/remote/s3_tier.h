#ifndef KERNCACHE_SERVER_REMOTE_S3_TIER_H_
#define KERNCACHE_SERVER_REMOTE_S3_TIER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "server/cache/cache.h"
#include "server/remote/options.h"

namespace kerncache::remote {

// Returns the tier that keeps the daemon's GEMMs, and the namespaces that the policy shares between
// nodes, in an S3 bucket. It starts whether or not the store answers, and takes up the uploads that
// the last process left. The cache must outlive it.
absl::StatusOr<std::unique_ptr<cache::Tier>> StartS3Tier(const Options& options,
                                                         cache::Cache* cache);

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_S3_TIER_H_
