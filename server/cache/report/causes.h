// Puts each second that a run spent on making values down to one cause.

#ifndef KERNCACHE_SERVER_CACHE_REPORT_CAUSES_H_
#define KERNCACHE_SERVER_CACHE_REPORT_CAUSES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "server/cache/report/explainer.h"
#include "server/cache/report/recorded_run.h"

namespace kerncache::cache {

// The costliest first. `explainer` must have been given the run.
absl::StatusOr<std::vector<v1::Cause>> FindCauses(const RecordedRun& run,
                                                  const std::vector<Segment>& segments,
                                                  const std::vector<Compile>& compiles,
                                                  Explainer& explainer);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_CAUSES_H_
