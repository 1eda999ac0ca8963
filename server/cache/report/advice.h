// Ways to save time that a run's own figures support.

#ifndef KERNCACHE_SERVER_CACHE_REPORT_ADVICE_H_
#define KERNCACHE_SERVER_CACHE_REPORT_ADVICE_H_

#include <string>
#include <vector>

#include "server/cache/report/recorded_run.h"

namespace kerncache::cache {

// As RunReport.advice. `is_shared` says whether the daemon shares entries with other nodes.
std::vector<std::string> FindAdvice(const RecordedRun& run, const std::vector<Compile>& compiles,
                                    const std::vector<v1::Cause>& causes, bool is_shared);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_ADVICE_H_
