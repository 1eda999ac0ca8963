#ifndef KERNCACHE_SERVER_RPC_SERVER_H_
#define KERNCACHE_SERVER_RPC_SERVER_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/cache.h"
#include "server/net/connection_admitter.h"
#include "server/net/listener.h"
#include "server/rpc/per_user_server.h"
#include "server/rpc/socket_poller.h"

namespace kerncache::rpc {

// Serves grpc.sock and login.sock, and TCP if asked to, until it is destroyed. Calls in flight then
// get a few seconds to finish. Thread-safe.
class Server {
 public:
  struct Options {
    std::vector<std::string> socket_dirs;  // As net::Listener::Unix takes them.
    std::string tcp_address;               // Empty for none.
    net::TcpSecurity security;
    cache::FairShares* descriptors;
  };

  // The cache, the tuner and the descriptors must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, cache::Cache* cache,
                                                       tuner::Tuner* tuner);

  ~Server();

  // Call about once a second.
  void Tick();

 private:
  // gRPC does not say when a connection ends, so a second descriptor for it is kept here.
  struct Connection {
    net::AcceptedConnection accepted;
    cache::Admission::Permit permit;
  };

  struct User {
    std::unique_ptr<PerUserServer> server;
    int connections = 0;
    int idle_ticks = 0;
  };

  Server(const Options& options, cache::Cache* cache, tuner::Tuner* tuner);

  void ServeLogin(net::AcceptedConnection accepted);
  void ServeGrpc(net::AcceptedConnection accepted);
  void ForgetClosedConnections();

  SocketPoller poller_;
  LoginTokens login_tokens_;
  const PerUserServer::Shared shared_;
  const net::ConnectionAdmitter::Service login_service_;
  const net::ConnectionAdmitter::Service grpc_service_;
  const Descriptor hang_ups_;  // An epoll set of the connections.
  std::unique_ptr<PerUserServer> tcp_;

  absl::Mutex mu_;
  std::map<uid_t, User> users_ ABSL_GUARDED_BY(mu_);
  std::map<int, Connection> connections_ ABSL_GUARDED_BY(mu_);  // By descriptor.

  std::optional<net::ConnectionAdmitter> admitter_;
  std::unique_ptr<net::Listener> grpc_listener_;
  std::unique_ptr<net::Listener> login_listener_;
};

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_SERVER_H_
