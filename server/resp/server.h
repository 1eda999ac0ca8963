#ifndef KERNCACHE_SERVER_RESP_SERVER_H_
#define KERNCACHE_SERVER_RESP_SERVER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/net/listener.h"
#include "server/resp/connection.h"

namespace kerncache::resp {

// Speaks the Redis protocol on redis.sock, and on TCP if asked to, until it is destroyed.
// Thread-safe.
class Server {
 public:
  struct Options {
    std::vector<std::string> socket_dirs;  // As net::Listener::Unix takes them.
    std::string tcp_address;               // Empty for none.
    net::TcpSecurity security;
    cache::FairShares* descriptors;
    int max_loops;  // Each takes three descriptors besides.
  };

  // The cache and the descriptors must outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const Options& options, cache::Cache* cache);

  // How long a GET may wait for another client's compile.
  void SetMaxWait(absl::Duration wait) { shared_.max_wait_ms = absl::ToInt64Milliseconds(wait); }

 private:
  Server(cache::Cache* cache, cache::FairShares* descriptors);

  Shared shared_;
  std::unique_ptr<ConnectionPool> connections_;
  net::ConnectionAdmitter::Service service_;
  net::ConnectionAdmitter admitter_;
  std::unique_ptr<net::Listener> unix_listener_;
  std::unique_ptr<net::Listener> tcp_listener_;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_SERVER_H_
