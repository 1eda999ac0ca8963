#ifndef KERNCACHE_SERVER_CACHE_REPORT_RECORDED_RUN_H_
#define KERNCACHE_SERVER_CACHE_REPORT_RECORDED_RUN_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/cache/activity/runs.h"
#include "server/cache/activity/timeline.h"

namespace kerncache::cache {

// All that is kept of a run.
struct RecordedRun {
  static RecordedRun Read(Runs& runs, v1::Run summary);

  // That of a span, or an empty one.
  const RunDetails::Lookup& LookupOf(const RunDetails::Span& span) const;

  v1::Run summary;
  RunDetails details;                              // Without its lookups.
  std::map<uint64_t, RunDetails::Lookup> lookups;  // Merged, by id.
};

// The spans of one process that belong together: a span with those inside it, and its group's.
struct Compile {
  std::vector<int> spans;  // In the order of SpansInOrder.
  std::string subject;
  std::string location;
  absl::Duration wall_time;
};

// By process, and then by their start.
std::vector<Compile> FindCompiles(const RunDetails& details, const std::vector<Segment>& segments);

// Returns "" if there is no such field.
const std::string& FieldOf(const RunDetails::Lookup& lookup, const std::string& name);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPORT_RECORDED_RUN_H_
