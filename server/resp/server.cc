#include "server/resp/server.h"

#include "common/paths.h"
#include "common/status.h"

namespace kerncache::resp {

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, cache::Cache* cache) {
  std::unique_ptr<Server> server(new Server(cache, options.descriptors));
  KC_ASSIGN_OR_RETURN(server->connections_,
                      ConnectionPool::Start(&server->shared_, options.security, options.max_loops));
  ConnectionPool* connections = server->connections_.get();
  server->service_ = {.serve = std::bind_front(&ConnectionPool::ServeLocal, connections),
                      .refusal = "-ERR max number of clients reached\r\n"};

  KC_ASSIGN_OR_RETURN(server->unix_listener_,
                      net::Listener::Unix(options.socket_dirs, kRedisSocket,
                                          std::bind_front(&net::ConnectionAdmitter::Admit,
                                                          &server->admitter_, &server->service_)));
  if (options.tcp_address.empty()) return server;
  auto accept_tcp = [connections, descriptors = options.descriptors](Descriptor socket) {
    cache::Charge descriptor_charge = descriptors->Open("tcp");
    if (!descriptor_charge.TryResize(1, net::kDescriptorLimit)) return;
    connections->ServeTcp(std::move(socket), std::move(descriptor_charge));
  };
  KC_ASSIGN_OR_RETURN(server->tcp_listener_, net::Listener::Tcp(options.tcp_address, accept_tcp));
  return server;
}

// Ids start from the time, so that a cursor from before a restart is unknown rather than another's.
Server::Server(cache::Cache* cache, cache::FairShares* descriptors)
    : shared_{.cache = cache,
              .max_wait_ms = 300'000,
              .next_id = static_cast<uint64_t>(absl::ToUnixMicros(absl::Now()))},
      admitter_(descriptors) {}

}  // namespace kerncache::resp
