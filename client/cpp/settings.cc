#include "client/cpp/settings.h"

#include <cstdlib>
#include <random>

#include "absl/strings/numbers.h"
#include "client/cpp/requests.h"
#include "common/run.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::Status CheckLabelText(const std::string& text) {
  KC_RETURN_IF_ERROR(CheckLabel(text));
  return CheckUtf8("the label", text);
}

std::string FitText(const std::string& text, size_t limit) {
  std::string fitted = (CheckUtf8("", text).ok() ? text : Printable(text)).substr(0, limit);
  while (!CheckUtf8("", fitted).ok()) fitted.pop_back();
  return fitted;
}

std::string NewRunId() { return fmt::format("{:08x}", std::random_device()()); }

absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text) {
  double seconds = 0;
  const bool bare_number = absl::SimpleAtod(text, &seconds);
  KC_ASSIGN_OR_RETURN(const absl::Duration timeout, ParseDuration(bare_number ? text + "s" : text));
  if (timeout <= absl::ZeroDuration()) return absl::InvalidArgumentError("it must be positive");
  return timeout;
}

}  // namespace kerncache
