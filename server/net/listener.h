#ifndef KERNCACHE_SERVER_NET_LISTENER_H_
#define KERNCACHE_SERVER_NET_LISTENER_H_

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace kerncache::net {

// Accepts connections on a thread of its own, until it is destroyed.
class Listener {
 public:
  // Takes each connection, which is non-blocking. Must not wait for the peer.
  using Handler = std::function<void(Descriptor)>;

  // Every user may connect. Replaces whatever is at `path`, and removes the socket at the end.
  static absl::StatusOr<std::unique_ptr<Listener>> Unix(const std::string& path, Handler handler);

  // `address` is HOST:PORT, with an IPv6 host in brackets.
  static absl::StatusOr<std::unique_ptr<Listener>> Tcp(const std::string& address, Handler handler);

  ~Listener();

 private:
  Listener(Descriptor socket, std::string path, Handler handler);

  void AcceptUntilShutDown() const;

  const Descriptor socket_;
  const std::string path_;
  const Handler handler_;
  std::thread thread_;
};

struct HostAndPort {
  std::string host;
  std::string port;
};

absl::StatusOr<HostAndPort> SplitAddress(const std::string& address);

}  // namespace kerncache::net

#endif  // KERNCACHE_SERVER_NET_LISTENER_H_
