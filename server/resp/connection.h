// Moves bytes between a socket and a Session.

#ifndef KERNCACHE_SERVER_RESP_CONNECTION_H_
#define KERNCACHE_SERVER_RESP_CONNECTION_H_

#include <atomic>
#include <memory>
#include <optional>

#include "common/descriptor.h"
#include "server/net/reception.h"
#include "server/resp/session.h"

namespace kerncache::resp {

// The threads on which connections run. A connection stays on one event loop of its user's
// crew, and sends whatever may block to that crew's pool for the lane. Thread-safe.
class ConnectionPool {
 public:
  // `shared` must outlive the pool. Fails if the TLS files are bad. Past `max_loops`, users share.
  static absl::StatusOr<std::unique_ptr<ConnectionPool>> Start(Shared* shared,
                                                               const net::TcpSecurity& security,
                                                               int max_loops);

  // Gives the commands in flight a few seconds, then closes every connection.
  ~ConnectionPool();

  void ServeLocal(net::Guest guest);
  void ServeTcp(Descriptor socket, cache::Charge seat);

 private:
  struct Threads;

  explicit ConnectionPool(std::unique_ptr<Threads> threads);

  const std::unique_ptr<Threads> threads_;
};

}  // namespace kerncache::resp

#endif  // KERNCACHE_SERVER_RESP_CONNECTION_H_
