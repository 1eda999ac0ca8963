#ifndef KERNCACHE_SERVER_RPC_SERVER_H_
#define KERNCACHE_SERVER_RPC_SERVER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/cache.h"
#include "server/net/listener.h"
#include "server/rpc/gate.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace kerncache::tuner {
class Tuner;
}  // namespace kerncache::tuner

namespace kerncache::rpc {

// Serves grpc.sock and login.sock, and TCP if asked to, until it is destroyed. Calls in flight then
// get a few seconds to finish. Thread-safe.
class Server {
 public:
  struct Options {
    std::string runtime_dir;
    std::string tcp_address;  // Empty for none.
    net::TcpSecurity security;
  };

  // The cache and the tuner must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, cache::Cache* cache,
                                                       tuner::Tuner* tuner);

  ~Server();

  // Call about once a second.
  void Tick();

 private:
  // gRPC does not say when a connection ends, so a second descriptor for it is kept here.
  struct Connection {
    Descriptor socket;
    cache::Admission::Pass pass;
  };

  Server(const Options& options, cache::Cache* cache, tuner::Tuner* tuner);

  absl::Status StartGrpc(const Options& options);
  void AcceptLogin(Descriptor socket);
  void AcceptGrpc(Descriptor socket);
  void ForgetClosedConnections();

  cache::Cache* const cache_;
  Gate gate_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::unique_ptr<grpc::Server> grpc_;
  std::unique_ptr<net::Listener> grpc_listener_;
  std::unique_ptr<net::Listener> login_listener_;

  absl::Mutex mu_;
  std::vector<Connection> connections_ ABSL_GUARDED_BY(mu_);
};

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_SERVER_H_
