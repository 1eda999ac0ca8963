#include "server/cache/report/recorded_run.h"

#include <algorithm>
#include <span>

namespace kerncache::cache {

RecordedRun RecordedRun::Read(Runs& runs, v1::Run summary) {
  RecordedRun run{.details = runs.DetailsOf(summary)};
  run.summary = std::move(summary);
  for (RunDetails::Lookup& lookup : *run.details.mutable_lookups()) {
    const auto [merged, is_new] = run.lookups.try_emplace(lookup.id());
    is_new ? merged->second.Swap(&lookup) : merged->second.MergeFrom(lookup);
  }
  run.details.clear_lookups();
  return run;
}

const RunDetails::Lookup& RecordedRun::LookupOf(const RunDetails::Span& span) const {
  const auto found = lookups.find(span.lookup());
  return found == lookups.end() ? RunDetails::Lookup::default_instance() : found->second;
}

std::vector<Compile> FindCompiles(const RunDetails& details, const std::vector<Segment>& segments) {
  std::vector<absl::Duration> wall_times(details.spans_size());
  for (const Segment& segment : segments) wall_times[segment.span] += segment.wall_time;

  std::vector<Compile> compiles;
  std::map<std::pair<uint64_t, std::string_view>, size_t> by_group;
  const std::vector<int> order = SpansInOrder(details);
  for (auto next = order.begin(); next != order.end();) {
    const RunDetails::Span& outer = details.spans(*next);
    const auto end = std::find_if(next, order.end(), [&](int index) {
      const RunDetails::Span& span = details.spans(index);
      return span.process() != outer.process() || EndOf(span) > EndOf(outer);
    });
    const std::span nest(std::exchange(next, end), end);
    const auto grouped = std::ranges::find_if(
        nest, [&](int index) { return !details.spans(index).group().empty(); });
    size_t position = compiles.size();
    if (grouped != nest.end()) {
      const std::string_view group = details.spans(*grouped).group();
      position = by_group.try_emplace({outer.process(), group}, position).first->second;
    }
    if (position == compiles.size()) compiles.emplace_back();
    Compile& compile = compiles[position];
    const auto name_after = [&](int index) {
      if (compile.subject.empty()) compile.subject = details.spans(index).subject();
      if (compile.location.empty()) compile.location = details.spans(index).location();
    };
    if (grouped != nest.end()) name_after(*grouped);
    for (const int index : nest) {
      compile.spans.push_back(index);
      compile.wall_time += wall_times[index];
      name_after(index);
    }
  }
  return compiles;
}

const std::string& FieldOf(const RunDetails::Lookup& lookup, const std::string& name) {
  static const std::string& kNone = *new std::string;
  const auto found = lookup.fields().find(name);
  return found == lookup.fields().end() ? kNone : found->second;
}

}  // namespace kerncache::cache
