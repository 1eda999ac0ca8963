// One gRPC server with all the services. Each local user has one, and TCP has another.
//
// gRPC does not expose a call's socket, and so not its peer's uid. With a server for each user, the
// uid is known. gRPC's buffers and threads, which it allocates before any handler runs, are then
// also limited per user.

#ifndef KERNCACHE_SERVER_RPC_PER_USER_SERVER_H_
#define KERNCACHE_SERVER_RPC_PER_USER_SERVER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "server/rpc/call_admitter.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace kerncache::tuner {
class Tuner;
}  // namespace kerncache::tuner

namespace kerncache::rpc {

// Thread-safe.
class PerUserServer {
 public:
  // All of these must outlive the server.
  struct Shared {
    cache::Cache* cache;
    tuner::Tuner* tuner;
    const LoginTokens* login_tokens;
    net::TcpSecurity security;
  };

  static std::unique_ptr<PerUserServer> ForUser(const Shared& shared, uid_t uid);
  static absl::StatusOr<std::unique_ptr<PerUserServer>> ForTcp(const Shared& shared,
                                                               const std::string& address);

  // Cancels the calls that are left.
  ~PerUserServer();

  void Serve(Descriptor socket);

  // Takes no more calls, and waits until those in flight have ended or `timeout` has passed.
  void Drain(absl::Duration timeout);

  CallAdmitter& call_admitter() { return call_admitter_; }

 private:
  PerUserServer(const Shared& shared, std::optional<uid_t> peer, const std::string& tcp_address);

  CallAdmitter call_admitter_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> grpc_;  // Null if it could not listen.
};

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_PER_USER_SERVER_H_
