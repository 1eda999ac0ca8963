// The words of a run's causes.

#ifndef KERNCACHE_SERVER_CACHE_REPORT_WORDING_H_
#define KERNCACHE_SERVER_CACHE_REPORT_WORDING_H_

#include <map>
#include <string>

#include "kerncache/v1/admin.pb.h"

namespace kerncache::cache {

// Each of these gives a cause's type, summary and remedy.
v1::Cause CauseOfMiss(const v1::ExplainMissesResponse::Miss& miss, bool is_first_of_label);
v1::Cause CauseOfWait(const std::string& holder);
v1::Cause CauseOfUncachedCompile();

// As Cause.extent, from the number of values of each kind.
std::string DescribeExtent(const std::map<std::string, uint64_t>& kinds,
                           uint64_t waiting_processes);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_WORDING_H_
