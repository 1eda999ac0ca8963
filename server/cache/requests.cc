#include "server/cache/requests.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/run.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"
#include "server/cache/activity/labels.h"

namespace kerncache::cache {
namespace {

constexpr size_t kMaxNamespaceSize = 128;
constexpr size_t kMaxConfigHashSize = 256;
constexpr size_t kMaxKindSize = 32;
constexpr size_t kMaxNameSize = 4096;
constexpr size_t kMaxProcessSize = 256;
constexpr size_t kMaxFieldBytes = 64 * kKiB;
constexpr size_t kMaxReadNamespaces = 16;
constexpr size_t kMaxVariants = 64;
constexpr size_t kMaxOutcomes = 1000;
constexpr size_t kMaxReasonSize = 1024;

absl::Status CheckAmount(std::string_view what, size_t amount, size_t limit) {
  if (amount <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format("{} is {}; the limit is {}", what, amount, limit));
}

absl::Status CheckText(std::string_view what, std::string_view text, size_t limit) {
  if (text.size() > limit) {
    return CheckAmount(fmt::format("the length of the {}", what), text.size(), limit);
  }
  if (text.find('\0') == std::string_view::npos) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the {} {} holds a NUL character", what, Quote(text)));
}

absl::Status CheckKind(std::string_view kind) {
  KC_RETURN_IF_ERROR(CheckText("kind", kind, kMaxKindSize));
  if (kind == kLabelKind) {
    return absl::InvalidArgumentError(fmt::format("the kind {} is the daemon's own", Quote(kind)));
  }
  auto allowed = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
  };
  if (std::ranges::all_of(kind, allowed)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("the kind {} may hold only a-z, 0-9 and '_'", Quote(kind)));
}

absl::Status CheckFields(const google::protobuf::Map<std::string, std::string>& fields) {
  size_t bytes = 0;
  for (const auto& field : fields) bytes += field.first.size() + field.second.size();
  return CheckAmount("the size of the fields", bytes, kMaxFieldBytes);
}

absl::Status CheckDuration(std::string_view what, const google::protobuf::Duration& proto) {
  const absl::Duration duration = FromProto(proto);
  if (duration >= absl::ZeroDuration() && duration <= kMaxDuration) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(fmt::format("the {} must be from 0 to 100 years", what));
}

// The year 2200 is far enough for any clock, and sums of such times fit into 64 bits.
absl::Status CheckTime(std::string_view what, const google::protobuf::Timestamp& proto) {
  const absl::Duration since_1970 = FromProto(proto) - absl::UnixEpoch();
  if (since_1970 > absl::ZeroDuration() && since_1970 < 2.3 * kMaxDuration) return absl::OkStatus();
  return absl::InvalidArgumentError(fmt::format("the {} must be from 1970 to 2200", what));
}

absl::Status CheckProcess(const v1::Process& process) {
  KC_RETURN_IF_ERROR(CheckText("process's name", process.name(), kMaxProcessSize));
  KC_RETURN_IF_ERROR(CheckTime("process's start", process.start_time()));
  KC_RETURN_IF_ERROR(CheckDuration("time saved", process.saved_earlier()));
  return CheckAmount("the size of the process", process.ByteSizeLong(), 2 * kMaxProcessSize);
}

absl::Status CheckSpan(const v1::Span& span) {
  if (span.activity() == v1::ACTIVITY_UNSPECIFIED || !v1::Activity_IsValid(span.activity())) {
    return absl::InvalidArgumentError("a span's activity is missing or unknown");
  }
  if (span.has_key()) KC_RETURN_IF_ERROR(CheckRequest(span.key()));
  for (const std::string* text :
       {&span.subject(), &span.location(), &span.group(), &span.holder()}) {
    KC_RETURN_IF_ERROR(CheckText("span's text", *text, kMaxPlaceSize));
  }
  KC_RETURN_IF_ERROR(CheckTime("span's start", span.start_time()));
  return CheckDuration("span's duration", span.duration());
}

}  // namespace

absl::Status CheckRequest(const v1::Key& key) {
  if (key.name().empty()) return absl::InvalidArgumentError("the key has no name");
  KC_RETURN_IF_ERROR(CheckText("name", key.name(), kMaxNameSize));
  KC_RETURN_IF_ERROR(CheckText("namespace", key.namespace_(), kMaxNamespaceSize));
  KC_RETURN_IF_ERROR(CheckText("config hash", key.config_hash(), kMaxConfigHashSize));
  KC_RETURN_IF_ERROR(CheckKind(key.kind()));
  // Fields that this release does not know count too.
  return CheckAmount("the size of the key", key.ByteSizeLong(), 2 * kMaxNameSize);
}

absl::Status CheckRequest(const v1::GetRequest& request) {
  KC_RETURN_IF_ERROR(CheckRequest(request.key()));
  KC_RETURN_IF_ERROR(CheckAmount("the number of namespaces to read", request.read_namespaces_size(),
                                 kMaxReadNamespaces));
  for (const std::string& space : request.read_namespaces()) {
    KC_RETURN_IF_ERROR(CheckText("namespace", space, kMaxNamespaceSize));
  }
  KC_RETURN_IF_ERROR(CheckFields(request.fields()));
  return CheckAmount("the size of the request", request.ByteSizeLong(), 2 * kMaxFieldBytes);
}

absl::Status CheckRequest(const v1::PutHeader& header) {
  KC_RETURN_IF_ERROR(CheckRequest(header.key()));
  KC_RETURN_IF_ERROR(CheckAmount("the number of variants", header.max_variants(), kMaxVariants));
  KC_RETURN_IF_ERROR(CheckDuration("cost", header.cost()));
  KC_RETURN_IF_ERROR(CheckDuration("lifetime", header.lifetime()));
  KC_RETURN_IF_ERROR(CheckAmount("the number of labels", header.labels_size(), kMaxLabelsPerEntry));
  for (const std::string& label : header.labels()) KC_RETURN_IF_ERROR(CheckLabel(label));
  return CheckFields(header.fields());
}

absl::Status CheckRequest(const v1::RunIdentity& run) {
  if (run.id().empty()) return absl::InvalidArgumentError("the run has no id");
  KC_RETURN_IF_ERROR(CheckText("run's id", run.id(), kMaxRunIdSize));
  KC_RETURN_IF_ERROR(CheckText("host", run.host(), kMaxPlaceSize));
  KC_RETURN_IF_ERROR(CheckText("directory", run.directory(), kMaxPlaceSize));
  return CheckLabel(run.label());
}

absl::Status CheckRequest(const v1::LeaseRequest& request) {
  KC_RETURN_IF_ERROR(CheckRequest(request.lookup()));
  if (request.process().empty()) return absl::InvalidArgumentError("the lease names no process");
  KC_RETURN_IF_ERROR(CheckText("process", request.process(), kMaxProcessSize));
  KC_RETURN_IF_ERROR(CheckDuration("time held", request.held_for()));
  return CheckDuration("wait", request.max_wait());
}

absl::Status CheckRequest(const v1::ReportRequest& request) {
  KC_RETURN_IF_ERROR(CheckText("namespace", request.namespace_(), kMaxNamespaceSize));
  KC_RETURN_IF_ERROR(CheckAmount("the number of outcomes", request.outcomes_size(), kMaxOutcomes));
  for (const v1::ReportRequest::Outcome& outcome : request.outcomes()) {
    KC_RETURN_IF_ERROR(CheckRequest(outcome.key()));
    KC_RETURN_IF_ERROR(CheckDuration("time saved", outcome.saved()));
    const std::string& reason = outcome.has_bypass() ? outcome.bypass() : outcome.rejection();
    KC_RETURN_IF_ERROR(CheckAmount("the length of the reason", reason.size(), kMaxReasonSize));
    KC_RETURN_IF_ERROR(CheckText("remedy", outcome.remedy(), kMaxPlaceSize));
    // The daemon keeps it, with any fields that this release does not know.
    KC_RETURN_IF_ERROR(
        CheckAmount("the size of an outcome", outcome.ByteSizeLong(), 4 * kMaxNameSize));
  }
  KC_RETURN_IF_ERROR(CheckAmount("the number of spans", request.spans_size(), kMaxOutcomes));
  if (request.has_process() || !request.spans().empty()) {
    KC_RETURN_IF_ERROR(CheckProcess(request.process()));
  }
  for (const v1::Span& span : request.spans()) KC_RETURN_IF_ERROR(CheckSpan(span));
  return absl::OkStatus();
}

absl::Status CheckRequest(const v1::Filter& filter) {
  KC_RETURN_IF_ERROR(CheckText("namespace", filter.namespace_(), kMaxNamespaceSize));
  KC_RETURN_IF_ERROR(CheckText("name prefix", filter.name_prefix(), kMaxNameSize));
  KC_RETURN_IF_ERROR(CheckDuration("time unused", filter.unused_for()));
  if (!filter.label().empty()) KC_RETURN_IF_ERROR(CheckLabel(filter.label()));
  return CheckKind(filter.kind());
}

absl::Status CheckRequest(const v1::GetStatsRequest& request) {
  return CheckDuration("time to count back", request.since());
}

}  // namespace kerncache::cache
