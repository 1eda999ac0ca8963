#include "common/status.h"

#include <cerrno>

#include "fmt/core.h"

namespace kerncache {

absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, Message(status))};
}

absl::Status ErrnoError(std::string_view context) {
  return absl::ErrnoToStatus(errno, AbslView(context));
}

}  // namespace kerncache
