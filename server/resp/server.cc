#include "server/resp/server.h"

#include "common/log.h"
#include "common/paths.h"
#include "common/status.h"

namespace kerncache::resp {

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const std::string& runtime_dir,
                                                      const std::string& tcp_address,
                                                      const net::TcpSecurity& security,
                                                      cache::Cache* cache) {
  std::unique_ptr<Server> server(new Server(cache));
  KC_ASSIGN_OR_RETURN(server->connections_, ConnectionPool::Start(&server->shared_, security));
  ConnectionPool* connections = server->connections_.get();

  auto accept_local = [connections](Descriptor socket) {
    absl::StatusOr<net::LocalPeer> peer = net::IdentifyPeer(socket);
    if (!peer.ok()) return Log(LogLevel::kWarning, "{}", Message(peer.status()));
    connections->ServeLocal(std::move(socket), *std::move(peer));
  };
  KC_ASSIGN_OR_RETURN(server->unix_listener_,
                      net::Listener::Unix(runtime_dir + "/" + kRedisSocket, accept_local));
  if (!tcp_address.empty()) {
    KC_ASSIGN_OR_RETURN(
        server->tcp_listener_,
        net::Listener::Tcp(tcp_address, std::bind_front(&ConnectionPool::ServeTcp, connections)));
  }
  return server;
}

// Ids start from the time, so that a cursor from before a restart is unknown rather than another's.
Server::Server(cache::Cache* cache)
    : shared_{.cache = cache,
              .max_wait_ms = 300'000,
              .next_id = static_cast<uint64_t>(absl::ToUnixMicros(absl::Now()))} {}

}  // namespace kerncache::resp
