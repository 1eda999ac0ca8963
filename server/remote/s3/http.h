#ifndef KERNCACHE_SERVER_REMOTE_S3_HTTP_H_
#define KERNCACHE_SERVER_REMOTE_S3_HTTP_H_

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/remote/options.h"

namespace kerncache::remote {

struct Request {
  std::string method;
  std::string object;  // Its full name in the bucket, needing no escapes. Empty for the bucket.
  std::map<std::string, std::string> query;
  std::vector<std::string> headers;
  std::string_view body;
  // If set, takes the body of a successful response in pieces. Returning false ends the transfer,
  // which is no error.
  std::function<bool(std::string_view)> sink;
  // How much longer than usual the store may be silent, once it has the request.
  absl::Duration extra_timeout;
  // Whether other nodes may be writing this object too. A 429 is then returned, and not retried.
  bool is_contested = false;
};

struct Response {
  int status = 0;
  std::string etag;
  absl::Duration age;  // Of the object, by the store's own clock.
  std::string body;

  bool ok() const { return status / 100 == 2; }
};

// Sends one signed request, over a connection that the calling thread keeps. UNAVAILABLE if the
// store cannot be reached, stalls for `options.timeout`, or `cancelled` turns true. Thread-safe.
absl::StatusOr<Response> SendOnce(const Options& options, const Credentials& credentials,
                                  const Request& request, const std::atomic<bool>& cancelled);

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_S3_HTTP_H_
