#include "server/cache/report/run_report.h"

#include <algorithm>

#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "fmt/core.h"
#include "server/cache/report/advice.h"
#include "server/cache/report/causes.h"

namespace kerncache::cache {
namespace {

constexpr size_t kMaxRunsListed = 1000;
constexpr size_t kMaxCauses = 100;
constexpr size_t kMaxTimelineItems = 60'000;

std::string NameOnTimeline(const RunDetails::Lookup& lookup, const std::string& subject) {
  if (!lookup.has_key()) return subject;
  const v1::Key& key = lookup.key();
  return fmt::format("{}{}{} {:.60}", subject, subject.empty() ? "" : ": ", key.kind(), key.name());
}

void AddTimeline(const RecordedRun& run, std::vector<Segment> segments,
                 const std::vector<Compile>& compiles, v1::RunReport& report) {
  const auto length = [](const Segment& segment) { return segment.end - segment.start; };
  if (segments.size() >= kMaxTimelineItems) {
    std::vector<Segment> longest = segments;
    std::ranges::nth_element(longest, longest.begin() + kMaxTimelineItems - 1, std::greater(),
                             length);
    const int64_t too_short = length(longest[kMaxTimelineItems - 1]);
    std::erase_if(segments, [&](const Segment& segment) { return length(segment) <= too_short; });
  }
  std::vector<const std::string*> subjects(run.details.spans_size());
  for (const Compile& compile : compiles) {
    for (const int index : compile.spans) subjects[index] = &compile.subject;
  }

  const int64_t origin = absl::ToUnixMicros(FromProto(run.summary.start_time()));
  const auto milliseconds = [&](int64_t time) {
    return std::max<int64_t>(time - origin, 0) / 1000;
  };
  std::map<uint64_t, v1::RunReport::Lane> lanes;  // A process's id grows with its start.
  std::map<std::string, int> names;
  for (const Segment& segment : segments) {
    const RunDetails::Span& span = run.details.spans(segment.span);
    const auto [name, is_new] = names.try_emplace(
        NameOnTimeline(run.LookupOf(span), *subjects[segment.span]), report.names_size());
    if (is_new) report.add_names(name->first);
    v1::RunReport::Lane& lane = lanes[span.process()];
    lane.add_activities(span.activity());
    lane.add_starts(milliseconds(segment.start));
    lane.add_lengths(milliseconds(segment.end) - milliseconds(segment.start));
    lane.add_names(name->second);
  }
  for (auto& [id, lane] : lanes) {
    const auto process = run.details.processes().find(id);
    lane.set_process(process == run.details.processes().end() ? "others" : process->second.name());
    *report.add_lanes() = std::move(lane);
  }
}

}  // namespace

std::vector<v1::Run> VisibleRuns(Cache& cache, const Caller& caller, const std::string& label,
                                 const std::string& id) {
  std::vector<v1::Run> runs;
  for (const std::string& user :
       cache.policy()->IsAdmin(caller) ? cache.runs().users() : std::vector{caller.name}) {
    cache.runs().Settle(user);
    std::ranges::move(cache.runs().Of(user, label, id), std::back_inserter(runs));
  }
  std::ranges::sort(runs, std::greater(), [](auto& run) { return FromProto(run.start_time()); });
  return runs;
}

absl::StatusOr<v1::ListRunsResponse> ListRuns(Cache& cache, const Caller& caller,
                                              const v1::ListRunsRequest& request) {
  std::vector<v1::Run> runs = VisibleRuns(cache, caller, request.label(), request.id());
  const size_t limit = request.limit() == 0 ? kMaxRunsListed : request.limit();
  runs.resize(std::min({runs.size(), limit, kMaxRunsListed}));
  v1::ListRunsResponse response;
  response.mutable_runs()->Add(runs.begin(), runs.end());
  return response;
}

absl::StatusOr<v1::RunReport> ReportOn(Cache& cache, v1::Run summary, Explainer& explainer,
                                       bool with_timeline) {
  const RecordedRun run = RecordedRun::Read(cache.runs(), std::move(summary));
  std::vector<Segment> segments = Segments(run.details);
  const std::vector<Compile> compiles = FindCompiles(run.details, segments);
  explainer.SetRun(&run);
  KC_ASSIGN_OR_RETURN(std::vector<v1::Cause> causes,
                      FindCauses(run, segments, compiles, explainer));

  v1::RunReport report;
  *report.mutable_run() = run.summary;
  if (!explainer.earlier_runs().empty()) *report.mutable_previous() = explainer.earlier_runs()[0];
  for (std::string& advice : FindAdvice(run, compiles, causes, cache.replicator() != nullptr)) {
    report.add_advice(std::move(advice));
  }
  causes.resize(std::min(causes.size(), kMaxCauses));
  report.mutable_causes()->Add(causes.begin(), causes.end());
  report.set_processes(run.details.processes_size());
  report.set_is_partial(run.details.is_partial());
  if (with_timeline) AddTimeline(run, std::move(segments), compiles, report);
  return report;
}

absl::StatusOr<v1::RunReport> GetRunReport(Cache& cache, const Caller& caller,
                                           const v1::GetRunReportRequest& request) {
  std::vector<v1::Run> runs = VisibleRuns(cache, caller, request.label(), request.id());
  if (request.id().empty()) {
    std::erase_if(runs, [&](const v1::Run& run) { return run.user() != caller.name; });
  }
  if (!runs.empty()) {
    Explainer explainer(&cache, &caller);
    return ReportOn(cache, std::move(runs.front()), explainer, request.with_timeline());
  }
  if (request.id().empty() && request.label().empty()) {
    return absl::NotFoundError("you have had no runs; start one with kerncache run");
  }
  return absl::NotFoundError(fmt::format("there is no run {}; see kerncache runs",
                                         request.id().empty()
                                             ? "of yours with the label " + Quote(request.label())
                                             : Quote(request.id())));
}

}  // namespace kerncache::cache
