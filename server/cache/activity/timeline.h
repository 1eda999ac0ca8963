// Divides a run's wall time among the spans of its processes.

#ifndef KERNCACHE_SERVER_CACHE_ACTIVITY_TIMELINE_H_
#define KERNCACHE_SERVER_CACHE_ACTIVITY_TIMELINE_H_

#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "server/cache/activity/records.pb.h"

namespace kerncache::cache {

// A stretch in which one span is its process's innermost.
struct Segment {
  int span;  // An index into RunDetails.spans.
  // In microseconds since 1970.
  int64_t start;
  int64_t end;
  // Its share of the run's time. Each moment is divided evenly among the processes whose activity
  // comes first in v1::Activity.
  absl::Duration wall_time;
};

inline int64_t EndOf(const RunDetails::Span& span) { return span.start() + span.length(); }

// The indices of the spans by process, and then by their start. A span precedes those inside it.
std::vector<int> SpansInOrder(const RunDetails& details);

// By process, and then by time.
std::vector<Segment> Segments(const RunDetails& details);

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_ACTIVITY_TIMELINE_H_
