// Moves bytes between a socket and a Session.

#ifndef KERNCACHE_SERVER_RESP_CONNECTION_H_
#define KERNCACHE_SERVER_RESP_CONNECTION_H_

#include <atomic>
#include <memory>
#include <optional>

#include "common/descriptor.h"
#include "server/net/connection_admitter.h"
#include "server/resp/session.h"

namespace kerncache::resp {

// The threads on which connections run. A connection stays on one event loop of its user's
// UserThreadPool, and hands blocking work to that pool's worker threads. Thread-safe.
class ConnectionPool {
 public:
  // `shared` must outlive the pool. Fails if the TLS files are bad. Past `max_loops`, users share.
  static absl::StatusOr<std::unique_ptr<ConnectionPool>> Start(Shared* shared,
                                                               const net::TcpSecurity& security,
                                                               int max_loops);

  // Gives the commands in flight a few seconds, then closes every connection.
  ~ConnectionPool();

  void ServeLocal(net::AcceptedConnection accepted);
  void ServeTcp(Descriptor socket, cache::Charge descriptor_charge);

 private:
  struct Threads;

  explicit ConnectionPool(std::unique_ptr<Threads> threads);

  const std::unique_ptr<Threads> threads_;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_CONNECTION_H_
