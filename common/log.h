// The daemon's log. Thread-safe.

#ifndef KERNCACHE_COMMON_LOG_H_
#define KERNCACHE_COMMON_LOG_H_

#include <string_view>

#include "fmt/core.h"

namespace kerncache {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Hides messages below `level`.
void SetLogLevel(LogLevel level);

// Writes one line to standard error. Under journald it starts with its priority, else with the
// time.
void WriteLog(LogLevel level, std::string_view message);

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, const Args&... args) {
  WriteLog(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace kerncache

#endif  // KERNCACHE_COMMON_LOG_H_
