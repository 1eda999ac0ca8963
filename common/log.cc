#include "common/log.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "absl/time/clock.h"
#include "common/text.h"

namespace kerncache {
namespace {

struct LevelName {
  const char* word;
  int syslog_priority;
};

constexpr LevelName kLevelNames[] = {{"debug", 7}, {"info", 6}, {"warning", 4}, {"error", 3}};

std::atomic<LogLevel> lowest_level = LogLevel::kInfo;

}  // namespace

void SetLogLevel(LogLevel level) { lowest_level = level; }

void WriteLog(LogLevel level, std::string_view message) {
  if (level < lowest_level) return;
  static const bool kUnderJournald = std::getenv("JOURNAL_STREAM") != nullptr;
  const LevelName& name = kLevelNames[static_cast<int>(level)];
  const std::string prefix =
      kUnderJournald
          ? fmt::format("<{}>", name.syslog_priority)
          : fmt::format(
                "{} {}: ", absl::FormatTime("%F %H:%M:%E3S", absl::Now(), absl::LocalTimeZone()),
                name.word);
  std::fputs(fmt::format("{}{}\n", prefix, Printable(message)).c_str(), stderr);
}

}  // namespace kerncache
