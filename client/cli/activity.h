// Views of what a daemon is doing, which `top` shares with `stats` and `leases`.

#ifndef KERNCACHE_CLIENT_CLI_ACTIVITY_H_
#define KERNCACHE_CLIENT_CLI_ACTIVITY_H_

#include <cstdint>
#include <map>
#include <string>

#include "client/cli/output.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {

// By the names in v1::Stats::Activity.
using Counters = std::map<std::string, uint64_t>;

// Adds up each kind's counters over all namespaces.
std::map<std::string, Counters> CountersByKind(const v1::Stats& stats);

// A value that its reader rejected counts as a miss.
std::string FormatHitRate(Counters& counters);

// Returns "1.2 GiB of 50.0 GiB (2.4%)".
std::string FormatDiskUse(const v1::Stats& stats);

Table LeaseTable(const v1::ListLeasesResponse& response);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_ACTIVITY_H_
