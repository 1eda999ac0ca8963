#ifndef KERNCACHE_SERVER_NET_LISTENER_H_
#define KERNCACHE_SERVER_NET_LISTENER_H_

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace kerncache::net {

// Accepts connections on a thread of its own, until it is destroyed.
class Listener {
 public:
  // Takes each connection, which is non-blocking. Must not wait for the peer.
  using Handler = std::function<void(Descriptor)>;

  // Makes a socket of that name in each directory, though only the first has to work. Every user
  // may connect. Replaces whatever has the name, and removes the sockets at the end.
  static absl::StatusOr<std::unique_ptr<Listener>> Unix(const std::vector<std::string>& directories,
                                                        const std::string& name, Handler handler);

  // `address` is HOST:PORT, with an IPv6 host in brackets.
  static absl::StatusOr<std::unique_ptr<Listener>> Tcp(const std::string& address, Handler handler);

  ~Listener();

 private:
  Listener(Descriptor socket, std::string path, Handler handler);

  static absl::StatusOr<std::unique_ptr<Listener>> AtPath(const std::string& path, Handler handler);
  void AcceptUntilShutDown() const;

  const Descriptor socket_;
  const std::string path_;
  const Handler handler_;
  std::thread thread_;
  std::vector<std::unique_ptr<Listener>> others_;  // In the further directories.
};

struct HostAndPort {
  std::string host;
  std::string port;
};

absl::StatusOr<HostAndPort> SplitAddress(const std::string& address);

}  // namespace kerncache::net

#endif  // KERNCACHE_SERVER_NET_LISTENER_H_
