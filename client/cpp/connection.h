// Calling a daemon: finding it, trusting it, logging in, and never waiting for it without bound.
//
// Every method of the API has a request type of its own, so the request says which method to call.
// That takes the place of generated stubs, and keeps gRPC's headers out of all but one file.

#ifndef KERNCACHE_CLIENT_CPP_CONNECTION_H_
#define KERNCACHE_CLIENT_CPP_CONNECTION_H_

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/status.h"
#include "google/protobuf/message.h"
#include "kerncache/client_options.h"

namespace kerncache {

// One call in flight, cancelled when destroyed. Only Cancel() is thread-safe.
class Rpc {
 public:
  virtual ~Rpc() = default;

  // Each returns false once the call has ended, and then Finish() says how.
  virtual bool Write(const google::protobuf::Message& request) = 0;
  virtual bool WriteLast(const google::protobuf::Message& request) = 0;
  virtual bool Read(google::protobuf::Message& response) = 0;

  // Call at most once.
  virtual absl::Status Finish() = 0;
  virtual void Cancel() = 0;

  // Sets how long each later step may take. It starts as ClientOptions::timeout.
  virtual void SetTimeout(absl::Duration timeout) = 0;
};

// Connects on first use, and again after the daemon restarts. Each connection begins with the
// version handshake, and while the daemon is too old, every call is FAILED_PRECONDITION.
// Thread-safe.
class Connection {
 public:
  enum class Accepts { kSupportedVersions, kAnyVersion };

  explicit Connection(ClientOptions options, Accepts accepts = Accepts::kSupportedVersions)
      : options_(std::move(options)), accepts_(accepts) {}

  const ClientOptions& options() const { return options_; }

  // Makes a call with one response. `timeout` replaces ClientOptions::timeout.
  //
  //   connection.Call<v1::Stats>(v1::GetStatsRequest())
  template <typename Response>
  absl::StatusOr<Response> Call(const google::protobuf::Message& request,
                                std::optional<absl::Duration> timeout = std::nullopt) {
    Response response;
    KC_RETURN_IF_ERROR(Exchange(request, response, absl::OkStatus, timeout));
    return response;
  }

  // Makes a call with a stream of responses, at most `timeout` apart. An error from `on_response`
  // cancels the call and is returned.
  template <typename Response>
  absl::Status Stream(const google::protobuf::Message& request,
                      absl::FunctionRef<absl::Status(const Response&)> on_response,
                      std::optional<absl::Duration> timeout = std::nullopt) {
    Response response;
    return Exchange(
        request, response, [&] { return on_response(response); }, timeout);
  }

  // Starts the method that takes `request_type`, and passes the call to `use_call`. If an earlier
  // login turns out to have expired before any response was read, logs in and runs `use_call` once
  // more.
  absl::Status Invoke(const google::protobuf::Descriptor& request_type,
                      absl::FunctionRef<absl::Status(const std::shared_ptr<Rpc>&)> use_call);

  // Returns the token that calls carry, logging in if need be.
  absl::StatusOr<std::string> Token();

  // Returns the version that the handshake gave, connecting if need be.
  absl::StatusOr<std::string> DaemonVersion();

  // Returns ClientOptions::read_namespaces, less those that are skipped. May ask the daemon, once.
  absl::StatusOr<std::vector<std::string>> ReadNamespaces() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Session;
  class GrpcCall;

  absl::Status Exchange(const google::protobuf::Message& request,
                        google::protobuf::Message& response,
                        absl::FunctionRef<absl::Status()> on_response,
                        std::optional<absl::Duration> timeout);
  std::shared_ptr<const Session> CurrentSession() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<std::shared_ptr<const Session>> OpenSession() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<std::shared_ptr<const Session>> CurrentOrNewSession() ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the daemon's version.
  absl::StatusOr<std::string> Handshake(std::shared_ptr<const Session> session) const;

  const ClientOptions options_;
  const Accepts accepts_;
  absl::Mutex mutex_;
  std::shared_ptr<const Session> session_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::vector<std::string>> read_namespaces_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kerncache

#endif  // KERNCACHE_CLIENT_CPP_CONNECTION_H_
