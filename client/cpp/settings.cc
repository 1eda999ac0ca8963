#include "client/cpp/settings.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "common/status.h"
#include "common/units.h"

namespace kerncache {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text) {
  double seconds = 0;
  const bool bare_number = absl::SimpleAtod(text, &seconds);
  KC_ASSIGN_OR_RETURN(const absl::Duration timeout, ParseDuration(bare_number ? text + "s" : text));
  if (timeout <= absl::ZeroDuration()) return absl::InvalidArgumentError("it must be positive");
  return timeout;
}

}  // namespace kerncache
