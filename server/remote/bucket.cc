#include "server/remote/bucket.h"

#include <pugixml.hpp>
#include <random>
#include <sstream>

#include "common/log.h"
#include "common/status.h"
#include "common/units.h"

namespace kerncache::remote {
namespace {

constexpr int kMaxAttempts = 5;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kProbeEvery = absl::Seconds(2);
constexpr size_t kPartSize = 16 * kMiB;

pugi::xml_document ParseXml(const std::string& text) {
  pugi::xml_document document;
  document.load_buffer(text.data(), text.size());
  return document;
}

// S3 can report an error inside a response that began as a success.
std::string ErrorCode(const Request& request, const Response& response) {
  if (response.ok() && request.method != "POST") return "";
  return ParseXml(response.body).child("Error").child_value("Code");
}

absl::Status Refusal(const Request& request, const Response& response) {
  return absl::FailedPreconditionError(fmt::format("the store answers {} with {} {}",
                                                   request.method, response.status,
                                                   ErrorCode(request, response)));
}

bool IsWorthRetrying(const Request& request, const Response& response) {
  const std::string code = ErrorCode(request, response);
  return (response.status >= 500 && response.status != 501) || response.status == 429 ||
         code == "RequestTimeout" || (response.ok() && !code.empty());
}

// Whether the fault is in the address or the credentials, so that every request would meet it.
bool IsMisconfigured(const Request& request, const Response& response) {
  const std::string code = ErrorCode(request, response);
  return response.status / 100 == 3 || response.status == 401 || response.status == 403 ||
         code == "NoSuchBucket" || code == "ExpiredToken" || code == "AuthorizationHeaderMalformed";
}

}  // namespace

absl::Duration Jitter(absl::Duration duration) {
  thread_local std::minstd_rand random(std::random_device{}());
  return duration * std::uniform_real_distribution(0.5, 1.5)(random);
}

Bucket::Bucket(Options options, std::string probe_object)
    : options_(std::move(options)),
      probe_object_(std::move(probe_object)),
      prober_([this] { ProbeWhenInDoubt(); }) {}

Bucket::~Bucket() {
  Cancel();
  closing_.Notify();
}

absl::StatusOr<Response> Bucket::Send(const Request& request) {
  KC_RETURN_IF_ERROR(failure());
  absl::StatusOr<Response> response = SendWithRetries(request);
  if (absl::IsFailedPrecondition(response.status())) needs_probe_ = true;
  if (absl::IsUnavailable(response.status()) && !cancelled_) SetFailure(response.status());
  return response;
}

absl::StatusOr<Response> Bucket::SendWithRetries(const Request& request) {
  // What a sink has been given cannot be taken back, so such a transfer is not repeated.
  bool delivered = false;
  Request watched = request;
  if (request.sink) {
    watched.sink = [&](std::string_view bytes) {
      delivered = true;
      return request.sink(bytes);
    };
  }
  const absl::Time deadline = absl::Now() + options_.timeout;
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Response> response = SendOnce(options_, watched, cancelled_);
    if (response.ok() && IsMisconfigured(request, *response)) return Refusal(request, *response);
    if (response.ok() && !IsWorthRetrying(request, *response)) return response;
    const absl::Duration pause = Jitter(kFirstBackoff * (1 << (attempt - 1)));
    if (attempt == kMaxAttempts || delivered || cancelled_ || absl::Now() + pause > deadline) {
      return response.ok() ? Refusal(request, *response) : response.status();
    }
    absl::SleepFor(pause);
  }
}

absl::StatusOr<Response> Bucket::SendExpectingSuccess(const Request& request) {
  KC_ASSIGN_OR_RETURN(Response response, Send(request));
  if (!response.ok()) return Refusal(request, response);
  return response;
}

absl::Status Bucket::Put(const std::string& object,
                         absl::FunctionRef<absl::StatusOr<bool>(std::string&)> next) {
  std::string part;
  bool more = true;
  auto fill = [&]() -> absl::StatusOr<bool> {
    while (more && part.size() <= kPartSize) {
      KC_ASSIGN_OR_RETURN(more, next(part));
    }
    return part.size() > kPartSize;
  };
  KC_ASSIGN_OR_RETURN(const bool is_large, fill());
  if (!is_large) return SendExpectingSuccess({"PUT", object, {}, {}, part}).status();

  KC_ASSIGN_OR_RETURN(const Response begun,
                      SendExpectingSuccess({"POST", object, {{"uploads", ""}}}));
  const std::string upload_id = ParseXml(begun.body).document_element().child_value("UploadId");
  absl::Status status = PutInParts(object, upload_id, fill, part);
  if (!status.ok()) Send({"DELETE", object, {{"uploadId", upload_id}}}).IgnoreError();
  return status;
}

// All parts but the last have one size, which some stores insist on.
absl::Status Bucket::PutInParts(const std::string& object, const std::string& upload_id,
                                absl::FunctionRef<absl::StatusOr<bool>()> fill, std::string& part) {
  pugi::xml_document document;
  pugi::xml_node parts = document.append_child("CompleteMultipartUpload");
  for (int number = 1; !part.empty(); ++number) {
    const Request request{"PUT",
                          object,
                          {{"partNumber", std::to_string(number)}, {"uploadId", upload_id}},
                          {},
                          std::string_view{part}.substr(0, kPartSize)};
    KC_ASSIGN_OR_RETURN(const Response stored, SendExpectingSuccess(request));
    pugi::xml_node listed = parts.append_child("Part");
    listed.append_child("PartNumber").text() = number;
    listed.append_child("ETag").text() = stored.etag.c_str();
    part.erase(0, kPartSize);
    KC_RETURN_IF_ERROR(fill().status());
  }
  std::ostringstream body;
  document.save(body);
  return SendExpectingSuccess({"POST", object, {{"uploadId", upload_id}}, {}, body.str()}).status();
}

absl::Status Bucket::List(const std::string& prefix, Visitor visit) {
  Request request{"GET", "", {{"list-type", "2"}, {"prefix", prefix}}};
  while (true) {
    KC_ASSIGN_OR_RETURN(const Response response, SendExpectingSuccess(request));
    const pugi::xml_document document = ParseXml(response.body);
    const pugi::xml_node page = document.child("ListBucketResult");
    if (!page) return absl::FailedPreconditionError("the store's listing is not S3's XML");
    for (const pugi::xml_node object : page.children("Contents")) {
      absl::Time written = absl::Now();
      absl::ParseTime(absl::RFC3339_full, object.child_value("LastModified"), &written, nullptr);
      KC_RETURN_IF_ERROR(visit(object.child_value("Key"), written));
    }
    if (!page.child("IsTruncated").text().as_bool()) return absl::OkStatus();
    request.query["continuation-token"] = page.child_value("NextContinuationToken");
  }
}

absl::Status Bucket::failure() const {
  const absl::MutexLock lock(&mu_);
  return failure_;
}

void Bucket::AwaitRecovery(absl::Duration patience) const {
  const absl::MutexLock lock(&mu_);
  mu_.AwaitWithTimeout(absl::Condition(&failure_, &absl::Status::ok), patience);
}

void Bucket::SetFailure(absl::Status failure) {
  if (!failure.ok()) {
    failure = absl::UnavailableError(
        fmt::format("the bucket {} is out of use: {}", options_.bucket, Message(failure)));
  }
  const absl::MutexLock lock(&mu_);
  if (failure_.ok() && !failure.ok()) Log(LogLevel::kWarning, "{}", Message(failure));
  if (!failure_.ok() && failure.ok()) Log(LogLevel::kInfo, "the bucket is in use again");
  failure_ = std::move(failure);
}

absl::Status Bucket::Probe() {
  const Request plain{"PUT", probe_object_, {}, {}, "probe"};
  KC_ASSIGN_OR_RETURN(const Response written, SendWithRetries(plain));
  if (!written.ok()) return Refusal(plain, written);

  for (const char* false_condition : {"If-None-Match: *", "If-Match: \"0\""}) {
    KC_ASSIGN_OR_RETURN(const Response response,
                        SendWithRetries({"PUT", probe_object_, {}, {false_condition}, "probe"}));
    if (response.status != 412 && response.status != 409 && !ignores_conditions_.exchange(true)) {
      Log(LogLevel::kWarning, "{}", kNoConditionalWrites);
    }
  }
  return absl::OkStatus();
}

void Bucket::ProbeWhenInDoubt() {
  do {
    if (!needs_probe_.exchange(false) && failure().ok()) continue;
    absl::Status status = Probe();
    if (!cancelled_) SetFailure(std::move(status));
  } while (!closing_.WaitForNotificationWithTimeout(Jitter(kProbeEvery)));
}

}  // namespace kerncache::remote
