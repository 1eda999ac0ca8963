// How `report`, `why` and `run --require-warm` print what the daemon says of a run.

#ifndef KERNCACHE_CLIENT_CLI_REPORT_VERDICT_H_
#define KERNCACHE_CLIENT_CLI_REPORT_VERDICT_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/connection.h"
#include "kerncache/v1/admin.pb.h"

namespace kerncache::cli {

// An empty id or label matches all runs, of which this takes the latest.
absl::StatusOr<v1::RunReport> FetchReport(Connection& connection, const std::string& id,
                                          const std::string& label, bool with_timeline = false);

// The whole verdict, which fits on one screen.
std::string RenderVerdict(const v1::RunReport& report);

// Only the costliest causes, or "" if there are none.
std::string RenderCauses(const v1::RunReport& report);

// Returns "2027-01-02 19:40", in local time.
std::string FormatStart(const v1::Run& run);

}  // namespace kerncache::cli

#endif  // KERNCACHE_CLIENT_CLI_REPORT_VERDICT_H_
