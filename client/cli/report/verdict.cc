#include "client/cli/report/verdict.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "client/cli/output.h"
#include "common/text.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::cli {
namespace {

constexpr int kMaxCausesShown = 4;

std::string FormatSeconds(const google::protobuf::Duration& time) {
  return kerncache::FormatDuration(FromProto(time));
}

std::string JoinThoseGiven(std::vector<std::string> parts, const char* separator) {
  std::erase(parts, "");
  return absl::StrJoin(parts, separator);
}

std::string DescribeTimes(const v1::Run& run) {
  const std::pair<const char*, const google::protobuf::Duration&> activities[] = {
      {"compiling", run.compiling()}, {"tracing", run.tracing()}, {"tuning", run.tuning()},
      {"waiting", run.waiting()},     {"loading", run.loading()},
  };
  std::vector<std::string> parts;
  absl::Duration sum;
  for (const auto& [name, time] : activities) {
    sum += FromProto(time);
    if (FromProto(time) > absl::ZeroDuration()) parts.push_back(FormatSeconds(time) + " " + name);
  }
  if (parts.empty()) return "";
  const uint64_t whole = absl::ToInt64Microseconds(std::max(FromProto(run.duration()), sum));
  return fmt::format("{} ({} of the run)\n", absl::StrJoin(parts, ", "),
                     FormatPercent(absl::ToInt64Microseconds(sum), whole));
}

std::string DescribeCounts(const v1::RunReport& report) {
  const v1::Run& run = report.run();
  std::string text = fmt::format(
      "{}, {}, {}; the cache saved {}", FormatCount(run.hits(), "hit", "hits"),
      FormatCount(run.misses(), "miss", "misses"),
      FormatCount(run.bypasses(), "bypass", "bypasses"),
      FromProto(run.saved()) > absl::ZeroDuration() ? FormatSeconds(run.saved()) : "no time");
  if (report.has_previous()) {
    text += "; the run before took " + FormatSeconds(report.previous().duration());
  }
  return text + "\n";
}

}  // namespace

absl::StatusOr<v1::RunReport> FetchReport(Connection& connection, const std::string& id,
                                          const std::string& label, bool with_timeline) {
  v1::GetRunReportRequest request;
  request.set_id(id);
  request.set_label(label);
  request.set_with_timeline(with_timeline);
  return connection.Call<v1::RunReport>(request, absl::Minutes(1));
}

std::string RenderVerdict(const v1::RunReport& report) {
  const v1::Run& run = report.run();
  std::string text = fmt::format(
      "{} ran for {}{} (run {}, {} on {})\n", Printable(run.label()), FormatSeconds(run.duration()),
      report.processes() > 1 ? fmt::format(" in {} processes", FormatNumber(report.processes()))
                             : "",
      Printable(run.id()), FormatStart(run), Printable(run.host()));
  text += DescribeTimes(run) + DescribeCounts(report) + "\n";
  text += RenderCauses(report);
  if (report.is_partial()) {
    text += "Some of this run's records were not kept, so causes and times may be missing.\n";
  } else if (report.causes().empty()) {
    text += "It compiled nothing that kerncache saw.\n";
  }
  if (!report.advice().empty()) text += "\nTo save more:\n";
  for (const std::string& advice : report.advice()) text += "- " + Printable(advice) + "\n";
  return text;
}

std::string RenderCauses(const v1::RunReport& report) {
  std::string text;
  absl::Duration rest;
  for (int i = 0; i < report.causes_size(); ++i) {
    const v1::Cause& cause = report.causes(i);
    if (i >= kMaxCausesShown) {
      rest += FromProto(cause.time());
      continue;
    }
    const bool has_time = FromProto(cause.time()) > absl::ZeroDuration();
    const std::string cost =
        JoinThoseGiven({cause.extent(), has_time ? FormatSeconds(cause.time()) : ""}, ", ");
    text +=
        fmt::format("{}. {}\n", i + 1, Printable(JoinThoseGiven({cause.summary(), cost}, ": ")));
    const std::string place = JoinThoseGiven({cause.subject(), cause.location()}, ", ");
    if (!place.empty()) text += "   In " + Printable(place) + "\n";
    text += "   To do: " + Printable(cause.remedy()) + "\n";
  }
  if (report.causes_size() > kMaxCausesShown) {
    text += fmt::format(
        "`kerncache report --json` has {}, which took {}.\n",
        FormatCount(report.causes_size() - kMaxCausesShown, "more cause", "more causes"),
        kerncache::FormatDuration(rest));
  }
  return text;
}

std::string FormatStart(const v1::Run& run) {
  return absl::FormatTime("%F %R", FromProto(run.start_time()), absl::LocalTimeZone());
}

}  // namespace kerncache::cli
