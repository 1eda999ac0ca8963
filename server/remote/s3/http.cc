#include "server/remote/s3/http.h"

#include <curl/curl.h>
#include <unistd.h>

#include <memory>

#include "common/sha256.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/core.h"

namespace kerncache::remote {
namespace {

constexpr size_t kMaxBodyInMemory = 32 * kMiB;
// Less than this within the timeout counts as a stall, so that no trickle keeps a request alive.
constexpr curl_off_t kLeastProgress = 64 * kKiB;

struct Transfer {
  CURL* curl;
  const Options& options;
  const Request& request;
  const std::atomic<bool>& cancelled;
  Response response;
  bool sink_is_done = false;
  curl_off_t bytes_at_progress = 0;
  absl::Time last_progress = SteadyNow();
};

int StatusOf(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::string HeaderOf(CURL* curl, const char* name) {
  curl_header* header = nullptr;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value
                                                                                 : "";
}

size_t OnBody(char* data, size_t, size_t size, Transfer* transfer) {
  if (transfer->request.sink && StatusOf(transfer->curl) / 100 == 2) {
    const absl::Time start = SteadyNow();
    transfer->sink_is_done = !transfer->request.sink({data, size});
    transfer->last_progress += SteadyNow() - start;  // A slow local disk is not the store's fault.
    return transfer->sink_is_done ? 0 : size;
  }
  transfer->response.body.append(data, size);
  return transfer->response.body.size() > kMaxBodyInMemory ? 0 : size;
}

int OnProgress(Transfer* transfer, curl_off_t, curl_off_t received, curl_off_t, curl_off_t sent) {
  if (received + sent >= transfer->bytes_at_progress + kLeastProgress) {
    transfer->bytes_at_progress = received + sent;
    transfer->last_progress = SteadyNow();
  }
  absl::Duration timeout = transfer->options.timeout;
  if (sent >= std::ssize(transfer->request.body)) timeout += transfer->request.extra_timeout;
  const bool stalled = SteadyNow() - transfer->last_progress > timeout;
  return stalled || transfer->cancelled ? 1 : 0;
}

// Returns null unless libcurl was built for another system, as the wheel's is.
const char* HostsCertificates() {
  const char* built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
  if (built_in != nullptr && access(built_in, R_OK) == 0) return nullptr;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu
                           "/etc/pki/tls/certs/ca-bundle.crt",                   // RHEL 8 and 9
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // RHEL 10
                           "/etc/ssl/ca-bundle.pem"}) {                          // SUSE
    if (access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

// The query comes out sorted and escaped, which is the form that the signature covers.
std::string UrlOf(CURL* curl, const Options& options, const Request& request) {
  // Amazon's certificates do not cover a bucket's name with a dot in it.
  const bool is_virtual = options.addressing == Addressing::kVirtual ||
                          (options.addressing == Addressing::kAuto && options.endpoint.empty() &&
                           options.bucket.find('.') == std::string::npos);
  std::string url = options.endpoint.empty()
                        ? fmt::format("https://s3.{}.amazonaws.com", options.region)
                        : options.endpoint;
  if (is_virtual) {
    url.insert(url.find("://") + 3, options.bucket + ".");
  } else {
    url += "/" + options.bucket;
  }
  url += "/" + request.object;
  for (char separator = '?'; const auto& [name, value] : request.query) {
    const std::unique_ptr<char, decltype(&curl_free)> escaped(
        curl_easy_escape(curl, value.c_str(), 0), curl_free);
    url += fmt::format("{}{}={}", std::exchange(separator, '&'), name, escaped.get());
  }
  return url;
}

}  // namespace

absl::StatusOr<Response> SendOnce(const Options& options, const Credentials& credentials,
                                  const Request& request, const std::atomic<bool>& cancelled) {
  thread_local const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(curl_easy_init(),
                                                                                curl_easy_cleanup);
  CURL* curl = handle.get();
  Transfer transfer{curl, options, request, cancelled};

  std::vector<std::string> lines = request.headers;
  lines.push_back("x-amz-content-sha256: " + Sha256Hex(request.body));
  if (!credentials.session_token.empty())
    lines.push_back("x-amz-security-token: " + credentials.session_token);
  if (request.method == "PUT" || request.method == "POST") {
    lines.emplace_back("Content-Type: application/octet-stream");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(request.body.size()));
  }
  curl_slist* headers = nullptr;
  for (const std::string& line : lines) headers = curl_slist_append(headers, line.c_str());

  curl_easy_setopt(curl, CURLOPT_URL, UrlOf(curl, options, request).c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", options.region).c_str());
  curl_easy_setopt(curl, CURLOPT_USERNAME, credentials.access_key_id.c_str());
  curl_easy_setopt(curl, CURLOPT_PASSWORD, credentials.secret_access_key.c_str());
  static const char* const hosts_certificates = HostsCertificates();
  const char* trusted = options.ca_bundle.empty() ? hosts_certificates : options.ca_bundle.c_str();
  if (trusted != nullptr) curl_easy_setopt(curl, CURLOPT_CAINFO, trusted);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, absl::ToInt64Seconds(options.timeout));
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256 * 1024L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);

  const CURLcode code = curl_easy_perform(curl);
  Response& response = transfer.response;
  response.status = StatusOf(curl);
  response.etag = HeaderOf(curl, "ETag");
  const time_t now = curl_getdate(HeaderOf(curl, "Date").c_str(), nullptr);
  const time_t written = curl_getdate(HeaderOf(curl, "Last-Modified").c_str(), nullptr);
  if (now > 0 && written > 0) response.age = absl::Seconds(now - written);
  curl_easy_reset(curl);
  curl_slist_free_all(headers);

  if (code == CURLE_OK || transfer.sink_is_done) return std::move(response);
  return absl::UnavailableError(code == CURLE_ABORTED_BY_CALLBACK ? "the request stalled"
                                                                  : curl_easy_strerror(code));
}

}  // namespace kerncache::remote
