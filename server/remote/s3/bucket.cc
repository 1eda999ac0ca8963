#include "server/remote/s3/bucket.h"

#include <pugixml.hpp>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "common/units.h"
#include "server/remote/object.h"

namespace kerncache::remote {
namespace {

constexpr char kNoConditionalWrites[] =
    "the store lacks conditional writes, so leases reach only as far as this node";
constexpr char kNoListing[] =
    "the store answers 403 for a missing object, so the credentials lack the right to list the "
    "bucket (s3:ListBucket); prefetch and gc need that";

constexpr int kMaxAttempts = 5;
constexpr absl::Duration kFirstBackoff = absl::Milliseconds(100);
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

}  // namespace

Bucket::Bucket(Options options)
    : options_(std::move(options)),
      probe_object_(options_.prefix + kProbePrefix + RandomName()),
      credentials_(options_),
      breaker_("the bucket " + options_.bucket) {
  breaker_.Start([this] { return Probe(); }, [this] { AbortUploads(); });
}

Bucket::~Bucket() {
  Cancel();
  breaker_.Stop();
  if (failure().ok()) AbortUploads();
}

void Bucket::Cancel() {
  breaker_.Mute();
  cancelled_ = true;
}

absl::StatusOr<Response> Bucket::Attempt(const Request& request,
                                         const std::atomic<bool>& cancelled) {
  KC_ASSIGN_OR_RETURN(const Credentials credentials, credentials_.Get(options_.timeout));
  return SendOnce(options_, credentials, request, cancelled);
}

absl::StatusOr<Response> Bucket::Send(const Request& request) {
  KC_RETURN_IF_ERROR(failure());
  absl::StatusOr<Response> response = SendWithRetries(request);
  if (absl::IsFailedPrecondition(response.status())) breaker_.RequestProbe();
  if (absl::IsUnavailable(response.status())) breaker_.Trip(response.status());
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
    if (response.ok() && IsMisconfigured(request, *response)) {
      credentials_.NoteRefusal();
      return Refusal(request, *response);
    }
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

absl::StatusOr<bool> Bucket::Download(const std::string& object, Sink take) {
  absl::StatusOr<bool> wants_more = true;
  auto sink = [&](std::string_view bytes) { return (wants_more = take(bytes)).value_or(false); };
  KC_ASSIGN_OR_RETURN(const Response response,
                      Send({.method = "GET", .object = options_.prefix + object, .sink = sink}));
  KC_RETURN_IF_ERROR(wants_more.status());
  return response.ok();
}

absl::Status Bucket::Put(const std::string& object, uint64_t, Source next) {
  const std::string path = options_.prefix + object;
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
  if (!is_large) return SendExpectingSuccess({"PUT", path, {}, {}, part}).status();

  KC_ASSIGN_OR_RETURN(const Response begun,
                      SendExpectingSuccess({"POST", path, {{"uploads", ""}}}));
  const std::string upload_id = ParseXml(begun.body).document_element().child_value("UploadId");
  absl::Status status = PutInParts(path, upload_id, fill, part);
  if (status.ok()) return status;
  const absl::MutexLock lock(&mu_);
  aborts_.push_back({"DELETE", path, {{"uploadId", upload_id}}});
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

absl::Status Bucket::Delete(const std::string& object) {
  const Request request{"DELETE", options_.prefix + object};
  KC_ASSIGN_OR_RETURN(const Response response, Send(request));
  return response.ok() || response.status == 404 ? absl::OkStatus() : Refusal(request, response);
}

absl::Status Bucket::List(const std::string& prefix, Visitor visit) {
  Request request{"GET", "", {{"list-type", "2"}, {"prefix", options_.prefix + prefix}}};
  while (true) {
    KC_ASSIGN_OR_RETURN(const Response response, SendExpectingSuccess(request));
    const pugi::xml_document document = ParseXml(response.body);
    const pugi::xml_node page = document.child("ListBucketResult");
    if (!page) return absl::FailedPreconditionError("the store's listing is not S3's XML");
    std::vector<Listed> objects;
    for (const pugi::xml_node object : page.children("Contents")) {
      Listed& listed = objects.emplace_back(Listed{object.child_value("Key"), absl::Now()});
      listed.object.erase(0, options_.prefix.size());
      absl::ParseTime(absl::RFC3339_full, object.child_value("LastModified"), &listed.written,
                      nullptr);
    }
    KC_RETURN_IF_ERROR(visit(objects));
    if (!page.child("IsTruncated").text().as_bool()) return absl::OkStatus();
    // Tokens may hold '+', which some releases of curl sign wrongly. But a page may be empty.
    request.query.erase("continuation-token");
    if (objects.empty()) {
      request.query["continuation-token"] = page.child_value("NextContinuationToken");
    } else if (const std::string last = options_.prefix + objects.back().object;
               std::exchange(request.query["start-after"], last) == last) {
      return absl::FailedPreconditionError("the store ignores start-after in a listing");
    }
  }
}

std::string Bucket::IfMatch(const std::string& etag) const {
  return "If-Match: " + (wants_bare_etags_ ? absl::StrReplaceAll(etag, {{"\"", ""}}) : etag);
}

absl::StatusOr<std::optional<ObjectStore::Versioned>> Bucket::ReadVersioned(
    const std::string& object) {
  const Request request{"GET", options_.prefix + object};
  KC_ASSIGN_OR_RETURN(const Response response, Send(request));
  if (response.status == 404) return std::nullopt;
  if (!response.ok()) return Refusal(request, response);
  return Versioned{response.body, response.etag, response.age};
}

absl::StatusOr<std::optional<std::string>> Bucket::WriteVersioned(const std::string& object,
                                                                  const std::string& text,
                                                                  const std::string& version) {
  Request request{
      .method = "PUT", .object = options_.prefix + object, .body = text, .is_contested = true};
  if (!ignores_conditions_) {
    request.headers = {version.empty() ? "If-None-Match: *" : IfMatch(version)};
  }
  KC_ASSIGN_OR_RETURN(const Response response, Send(request));
  if (response.ok()) return response.etag;
  if (response.status == 412 || response.status == 404) return std::nullopt;
  if (response.status == 409 || response.status == 429) return absl::AbortedError("a collision");
  return Refusal(request, response);
}

absl::Status Bucket::EraseVersioned(const std::string& object, const std::string& version) {
  return Send({"DELETE", options_.prefix + object, {}, {IfMatch(version)}}).status();
}

absl::Status Bucket::CheckConditionalWrites() const {
  return ignores_conditions_ ? absl::FailedPreconditionError(kNoConditionalWrites)
                             : absl::OkStatus();
}

std::vector<std::string> Bucket::warnings() const {
  std::vector<std::string> warnings;
  if (ignores_conditions_) warnings.emplace_back(kNoConditionalWrites);
  if (answers_403_for_missing_) warnings.emplace_back(kNoListing);
  return warnings;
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
      if (!breaker_.Sleep(absl::Seconds(1.1))) break;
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

}  // namespace kerncache::remote
