#include "server/cache/activity/timeline.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <tuple>

namespace kerncache::cache {
namespace {

std::vector<Segment> InnermostStretches(const RunDetails& details) {
  constexpr int64_t kForever = std::numeric_limits<int64_t>::max();
  std::vector<Segment> segments;
  std::vector<int> open;  // The one that began last is at the back.
  int64_t time = 0;
  const auto advance_to = [&](int64_t next) {
    while (!open.empty() && time < next) {
      const int64_t end = EndOf(details.spans(open.back()));
      if (end > time) {
        segments.push_back({open.back(), time, std::min(end, next)});
        time = segments.back().end;
      }
      if (end <= time) open.pop_back();
    }
  };
  for (const int index : SpansInOrder(details)) {
    const RunDetails::Span& span = details.spans(index);
    const bool is_same = open.empty() || details.spans(open.back()).process() == span.process();
    advance_to(is_same ? span.start() : kForever);
    time = span.start();
    open.push_back(index);
  }
  advance_to(kForever);
  return segments;
}

void DivideWallTime(const RunDetails& details, std::vector<Segment>& segments) {
  struct Edge {
    int64_t time;
    int step;  // 1 where a segment begins, and -1 where it ends.
    Segment* segment;
  };
  std::vector<Edge> edges;
  for (Segment& segment : segments) {
    edges.push_back({segment.start, 1, &segment});
    edges.push_back({segment.end, -1, &segment});
  }
  std::ranges::sort(edges, {}, &Edge::time);

  // By activity: how many processes are at it, and the share of one that had been at it all along.
  std::array<int, v1::Activity_ARRAYSIZE> counts{};
  std::array<absl::Duration, v1::Activity_ARRAYSIZE> shares{};
  int64_t time = 0;
  for (const Edge& edge : edges) {
    const auto* first = std::ranges::find_if(counts, [](int count) { return count > 0; });
    if (first != counts.end()) {
      shares[first - counts.begin()] += absl::Microseconds(edge.time - time) / *first;
    }
    time = edge.time;
    const v1::Activity activity = details.spans(edge.segment->span).activity();
    counts[activity] += edge.step;
    edge.segment->wall_time -= edge.step * shares[activity];
  }
}

}  // namespace

std::vector<int> SpansInOrder(const RunDetails& details) {
  std::vector<int> order(details.spans_size());
  std::iota(order.begin(), order.end(), 0);
  // Of two that cover the same time, the outer one is reported later.
  std::ranges::sort(order, {}, [&](int index) {
    const RunDetails::Span& span = details.spans(index);
    return std::tuple(span.process(), span.start(), -span.length(), -index);
  });
  return order;
}

std::vector<Segment> Segments(const RunDetails& details) {
  std::vector<Segment> segments = InnermostStretches(details);
  DivideWallTime(details, segments);
  return segments;
}

}  // namespace kerncache::cache
