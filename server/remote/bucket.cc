#include "server/remote/bucket.h"

#include <pugixml.hpp>
#include <random>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "common/units.h"
#include "server/cache/replication/tier.h"

namespace kerncache::remote {
namespace {

constexpr int kMaxAttempts = 5;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
constexpr absl::Duration kProbeEvery = absl::Seconds(2);
constexpr size_t kPartSize = cache::Tier::kMaxBuffered;
// The store joins the parts before it answers, and sends at most white space meanwhile.
constexpr absl::Duration kTimeToJoinParts = absl::Minutes(10);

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
  return (response.status >= 500 && response.status != 501) ||
         (response.status == 429 && !request.is_contested) || code == "RequestTimeout" ||
         (response.ok() && !code.empty());
}

// Whether the fault is in the address or the credentials, so that every request would meet it.
bool IsMisconfigured(const Request& request, const Response& response) {
  const std::string code = ErrorCode(request, response);
  return response.status / 100 == 3 || response.status == 401 || response.status == 403 ||
         code == "NoSuchBucket" || code == "ExpiredToken" || code == "AuthorizationHeaderMalformed";
}

// Stores limit the writes to one object, so no two daemons probe the same.
std::string RandomName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace

Bucket::Bucket(Options options, const std::string& probe_prefix)
    : options_(std::move(options)),
      probe_object_(probe_prefix + RandomName()),
      credentials_(options_.credentials),
      prober_([this] { ProbeWhenInDoubt(); }) {}

Bucket::~Bucket() {
  Cancel();
  closing_.Notify();
  prober_.join();
  if (failure().ok()) AbortUploads();
}

void Bucket::SetCredentials(Credentials credentials) {
  const absl::MutexLock lock(&mu_);
  credentials_ = std::move(credentials);
}

absl::StatusOr<Response> Bucket::Attempt(const Request& request,
                                         const std::atomic<bool>& cancelled) {
  const Credentials credentials = [this] {
    const absl::MutexLock lock(&mu_);
    return credentials_;
  }();
  return SendOnce(options_, credentials, request, cancelled);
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
  const absl::Time deadline = SteadyNow() + options_.timeout;
  for (int attempt = 1;; ++attempt) {
    absl::StatusOr<Response> response = Attempt(watched, cancelled_);
    if (response.ok() && answers_403_for_missing_ && request.method == "GET" &&
        !request.object.empty() && ErrorCode(request, *response) == "AccessDenied") {
      response->status = 404;
    }
    if (response.ok() && IsMisconfigured(request, *response)) return Refusal(request, *response);
    if (response.ok() && !IsWorthRetrying(request, *response)) return response;
    const absl::Duration pause = Jitter(kFirstBackoff * (1 << (attempt - 1)));
    if (attempt == kMaxAttempts || delivered || cancelled_ || SteadyNow() + pause > deadline) {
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

absl::StatusOr<bool> Bucket::Download(
    const std::string& object, absl::FunctionRef<absl::StatusOr<bool>(std::string_view)> take) {
  absl::StatusOr<bool> wants_more = true;
  auto sink = [&](std::string_view bytes) { return (wants_more = take(bytes)).value_or(false); };
  KC_ASSIGN_OR_RETURN(const Response response,
                      Send({.method = "GET", .object = object, .sink = sink}));
  KC_RETURN_IF_ERROR(wants_more.status());
  return response.ok();
}

absl::Status Bucket::Put(const std::string& object,
                         absl::FunctionRef<absl::StatusOr<bool>(std::string&)> next) {
  std::string part;
  bool more = true;
  auto fill = [&]() -> absl::StatusOr<bool> {
    while (more && part.size() <= kPartSize) {
      if (part.size() > kMiB) part.reserve(kPartSize + 2 * kMiB);  // Doubling would overshoot.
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
  if (status.ok()) return status;
  const absl::MutexLock lock(&mu_);
  aborts_.push_back({"DELETE", object, {{"uploadId", upload_id}}});
  return status;
}

// Ignores Cancel(), so that it also runs at shutdown, which it delays by at most one timeout.
void Bucket::AbortUploads() {
  const std::atomic<bool> never = false;
  const absl::MutexLock lock(&mu_);
  while (!aborts_.empty()) {
    const Request request = aborts_.front();
    mu_.Unlock();
    const absl::StatusOr<Response> response = Attempt(request, never);
    mu_.Lock();
    if (!response.ok() || IsWorthRetrying(request, *response)) return;
    aborts_.erase(aborts_.begin());
  }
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
  return SendExpectingSuccess(
             {"POST", object, {{"uploadId", upload_id}}, {}, body.str(), nullptr, kTimeToJoinParts})
      .status();
}

absl::Status Bucket::List(const std::string& prefix, Visitor visit) {
  Request request{"GET", "", {{"list-type", "2"}, {"prefix", prefix}}};
  while (true) {
    KC_ASSIGN_OR_RETURN(const Response response, SendExpectingSuccess(request));
    const pugi::xml_document document = ParseXml(response.body);
    const pugi::xml_node page = document.child("ListBucketResult");
    if (!page) return absl::FailedPreconditionError("the store's listing is not S3's XML");
    std::vector<Listed> objects;
    for (const pugi::xml_node object : page.children("Contents")) {
      Listed& listed = objects.emplace_back(Listed{object.child_value("Key"), absl::Now()});
      absl::ParseTime(absl::RFC3339_full, object.child_value("LastModified"), &listed.written,
                      nullptr);
    }
    KC_RETURN_IF_ERROR(visit(objects));
    if (!page.child("IsTruncated").text().as_bool()) return absl::OkStatus();
    // Tokens may hold '+', which some releases of curl sign wrongly. But a page may be empty.
    request.query.erase("continuation-token");
    if (objects.empty()) {
      request.query["continuation-token"] = page.child_value("NextContinuationToken");
    } else if (std::exchange(request.query["start-after"], objects.back().object) ==
               objects.back().object) {
      return absl::FailedPreconditionError("the store ignores start-after in a listing");
    }
  }
}

std::string Bucket::IfMatch(const std::string& etag) const {
  return "If-Match: " + (wants_bare_etags_ ? absl::StrReplaceAll(etag, {{"\"", ""}}) : etag);
}

absl::Status Bucket::failure() const {
  const absl::MutexLock lock(&mu_);
  return failure_;
}

bool Bucket::AwaitHealthy(absl::Duration timeout) const {
  const absl::MutexLock lock(&mu_);
  return mu_.AwaitWithTimeout(absl::Condition(&is_healthy_), timeout);
}

void Bucket::SetFailure(absl::Status failure) {
  if (!failure.ok()) {
    failure = absl::UnavailableError(
        fmt::format("the bucket {} is out of use: {}", options_.bucket, Message(failure)));
  }
  const absl::MutexLock lock(&mu_);
  if (failure_.ok() && !failure.ok()) Log(LogLevel::kWarning, "{}", Message(failure));
  if (!failure_.ok() && failure.ok()) Log(LogLevel::kInfo, "the bucket is in use again");
  is_healthy_ = failure.ok();
  failure_ = std::move(failure);
}

absl::Status Bucket::Probe() {
  const Request plain{"PUT", probe_object_, {}, {}, "probe"};
  KC_ASSIGN_OR_RETURN(const Response written, SendWithRetries(plain));
  if (!written.ok()) return Refusal(plain, written);

  const Request absent{"GET", probe_object_ + "-absent"}, present{"GET", probe_object_};
  KC_ASSIGN_OR_RETURN(const Response missing, Attempt(absent, cancelled_));
  if (missing.status == 403) {
    KC_ASSIGN_OR_RETURN(const Response read, Attempt(present, cancelled_));
    if (!read.ok()) return Refusal(present, read);
    if (!answers_403_for_missing_.exchange(true)) Log(LogLevel::kWarning, "{}", kNoListing);
  } else if (missing.status == 404) {
    answers_403_for_missing_ = false;
  }

  KC_RETURN_IF_ERROR(ProbeConditions(written.etag));
  Attempt({"DELETE", probe_object_}, cancelled_).IgnoreError();
  return absl::OkStatus();
}

absl::Status Bucket::ProbeConditions(const std::string& etag) {
  // Returns whether a write with this condition was accepted, or nullopt if the store kept
  // throttling it. Some stores allow only one write a second to an object.
  auto holds = [&](const std::string& condition) -> absl::StatusOr<std::optional<bool>> {
    for (int attempt = 0; attempt < 3; ++attempt) {
      const Request request{"PUT", probe_object_, {}, {condition}, "probe", nullptr, {}, true};
      KC_ASSIGN_OR_RETURN(const Response response, SendWithRetries(request));
      if (response.status != 409 && response.status != 429) return response.status != 412;
      if (closing_.WaitForNotificationWithTimeout(absl::Seconds(1.1))) break;
    }
    return std::nullopt;
  };
  bool works = true;
  for (const char* false_condition : {"If-None-Match: *", "If-Match: \"0\""}) {
    KC_ASSIGN_OR_RETURN(const std::optional<bool> held, holds(false_condition));
    works = works && held != true;
  }
  // Some releases of Ceph compare the header with the ETag without its quotes.
  for (int form = 0; works; ++form) {
    KC_ASSIGN_OR_RETURN(const std::optional<bool> held, holds(IfMatch(etag)));
    if (held != false) break;
    wants_bare_etags_ = !wants_bare_etags_;
    works = form == 0;
  }
  if (!works && !ignores_conditions_.exchange(true)) {
    Log(LogLevel::kWarning, "{}", kNoConditionalWrites);
  }
  return absl::OkStatus();
}

void Bucket::ProbeWhenInDoubt() {
  do {
    if (needs_probe_.exchange(false) || !failure().ok()) {
      absl::Status status = Probe();
      if (!cancelled_) SetFailure(std::move(status));
    }
    if (failure().ok()) AbortUploads();
  } while (!closing_.WaitForNotificationWithTimeout(Jitter(kProbeEvery)));
}

}  // namespace kerncache::remote
