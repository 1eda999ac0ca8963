// One gRPC server with all the services. Each local user has one, and TCP has another.
//
// gRPC says nothing of a call's connection that would tell its user. With a server for each, the
// gate knows. And gRPC's buffers and threads, which it takes before any handler has a say, are then
// limited for each user rather than for all.

#ifndef KERNCACHE_SERVER_RPC_WING_H_
#define KERNCACHE_SERVER_RPC_WING_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "server/rpc/gate.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace kerncache::tuner {
class Tuner;
}  // namespace kerncache::tuner

namespace kerncache::rpc {

// Thread-safe.
class Wing {
 public:
  // All of these must outlive the wing.
  struct Shared {
    cache::Cache* cache;
    tuner::Tuner* tuner;
    const Logins* logins;
    net::TcpSecurity security;
  };

  static std::unique_ptr<Wing> ForUser(const Shared& shared, uid_t uid);
  static absl::StatusOr<std::unique_ptr<Wing>> ForTcp(const Shared& shared,
                                                      const std::string& address);

  // Cancels the calls that are left.
  ~Wing();

  void Serve(Descriptor socket);

  // Takes no more calls, and waits until those in flight have ended or `patience` has passed.
  void Drain(absl::Duration patience);

  Gate& gate() { return gate_; }

 private:
  Wing(const Shared& shared, std::optional<uid_t> peer, const std::string& tcp_address);

  Gate gate_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> grpc_;  // Null if it could not listen.
};

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_WING_H_
