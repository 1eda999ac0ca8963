#include "client/cpp/settings.h"

#include <cstdlib>
#include <filesystem>
#include <random>

#include "absl/strings/numbers.h"
#include "common/paths.h"
#include "common/run.h"
#include "common/status.h"
#include "common/text.h"
#include "common/units.h"
#include "fmt/core.h"
#include "google/protobuf/stubs/common.h"
#include "kerncache/v1/cache.pb.h"
#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include "utf8_validity.h"
#endif

namespace kerncache {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::Status CheckUtf8(std::string_view what, const std::string& text) {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
#else
  if (google::protobuf::internal::IsStructurallyValidUTF8(text)) return absl::OkStatus();
#endif
  return absl::InvalidArgumentError(fmt::format("{} {} is not UTF-8", what, Quote(text)));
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

absl::StatusOr<std::string> RunMetadata(const ClientOptions& options) {
  if (options.label.empty()) return "";
  KC_RETURN_IF_ERROR(CheckLabelText(options.label));
  static const std::string* const kOwnId = new std::string(NewRunId());
  std::error_code ignored;
  v1::RunIdentity run;
  run.set_id(options.run_id.empty() ? *kOwnId : FitText(options.run_id, kMaxRunIdSize));
  run.set_label(options.label);
  run.set_host(FitText(HostName(), kMaxPlaceSize));
  run.set_directory(FitText(std::filesystem::current_path(ignored), kMaxPlaceSize));
  return run.SerializeAsString();
}

absl::StatusOr<absl::Duration> ParseTimeout(const std::string& text) {
  double seconds = 0;
  const bool bare_number = absl::SimpleAtod(text, &seconds);
  KC_ASSIGN_OR_RETURN(const absl::Duration timeout, ParseDuration(bare_number ? text + "s" : text));
  if (timeout <= absl::ZeroDuration()) return absl::InvalidArgumentError("it must be positive");
  return timeout;
}

}  // namespace kerncache
