#include "server/rpc/server.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <thread>

#include "common/log.h"
#include "common/paths.h"
#include "common/status.h"

namespace kerncache::rpc {
namespace {

constexpr absl::Duration kDrainTime = absl::Seconds(5);
constexpr int kMaxIdleServerTicks = 60;
// What gRPC takes for a connection, beyond what any connection is charged.
constexpr uint64_t kTransportMemory = 32 * kKiB;

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, cache::Cache* cache,
                                                      tuner::Tuner* tuner) {
  std::unique_ptr<Server> server(new Server(options, cache, tuner));
  if (!server->hang_ups_.valid()) return ErrnoError("cannot watch connections");
  if (!options.tcp_address.empty()) {
    KC_ASSIGN_OR_RETURN(server->tcp_, PerUserServer::ForTcp(server->shared_, options.tcp_address));
  }
  auto listen = [&, self = server.get()](const char* name,
                                         const net::ConnectionAdmitter::Service* service) {
    return net::Listener::Unix(options.socket_dirs, name, [=](Descriptor socket) {
      self->ForgetClosedConnections();
      self->admitter_->Admit(service, std::move(socket));
    });
  };
  KC_ASSIGN_OR_RETURN(server->grpc_listener_, listen(kGrpcSocket, &server->grpc_service_));
  KC_ASSIGN_OR_RETURN(server->login_listener_, listen(kLoginSocket, &server->login_service_));
  return server;
}

Server::Server(const Options& options, cache::Cache* cache, tuner::Tuner* tuner)
    : shared_{cache, tuner, &login_tokens_, options.security},
      login_service_{.serve = std::bind_front(&Server::ServeLogin, this)},
      grpc_service_{.serve = std::bind_front(&Server::ServeGrpc, this), .descriptors = 2},
      hang_ups_(epoll_create1(EPOLL_CLOEXEC)),
      admitter_(options.descriptors) {
  // gRPC shuts itself down with its last server, so the daemon's own user keeps one.
  users_[geteuid()] = {.server = PerUserServer::ForUser(shared_, geteuid()), .connections = 1};
}

Server::~Server() {
  login_listener_.reset();
  grpc_listener_.reset();
  admitter_.reset();
  const absl::MutexLock lock(&mu_);
  std::vector<std::jthread> draining;
  if (tcp_ != nullptr) draining.emplace_back(&PerUserServer::Drain, tcp_.get(), kDrainTime);
  for (auto& [uid, user] : users_)
    draining.emplace_back(&PerUserServer::Drain, user.server.get(), kDrainTime);
}

void Server::ServeLogin(net::AcceptedConnection accepted) {
  const std::string line = login_tokens_.LogIn(accepted.peer.caller) + "\n";
  send(accepted.socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

void Server::ServeGrpc(net::AcceptedConnection accepted) {
  absl::StatusOr<cache::Admission::Permit> permit =
      shared_.cache->admission().Admit(accepted.peer.caller, cache::Resource::kConnection);
  const absl::Status admitted =
      permit.ok() ? permit->ChargeMemory(kTransportMemory) : permit.status();
  if (!admitted.ok()) return Log(LogLevel::kWarning, "refused a connection: {}", Message(admitted));

  const int socket = accepted.socket.get();
  const absl::MutexLock lock(&mu_);
  Descriptor for_grpc(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  epoll_event hang_up{.events = EPOLLRDHUP, .data = {.fd = socket}};
  if (!for_grpc.valid() || epoll_ctl(hang_ups_.get(), EPOLL_CTL_ADD, socket, &hang_up) != 0) return;
  User& user = users_[*accepted.peer.caller.uid];
  if (user.server == nullptr)
    user.server = PerUserServer::ForUser(shared_, *accepted.peer.caller.uid);
  user.server->Serve(std::move(for_grpc));
  ++user.connections;
  user.idle_ticks = 0;
  connections_.emplace(socket, Connection{std::move(accepted), *std::move(permit)});
}

void Server::ForgetClosedConnections() {
  const absl::MutexLock lock(&mu_);
  for (epoll_event event{}; epoll_wait(hang_ups_.get(), &event, 1, 0) > 0;) {
    const int socket = event.data.fd;
    epoll_ctl(hang_ups_.get(), EPOLL_CTL_DEL, socket, nullptr);
    --users_[*connections_.extract(socket).mapped().accepted.peer.caller.uid].connections;
  }
}

void Server::Tick() {
  if (tcp_ != nullptr) tcp_->call_admitter().Tick();
  ForgetClosedConnections();
  std::vector<std::unique_ptr<PerUserServer>> unused;  // Destroyed after the lock is released.
  const absl::MutexLock lock(&mu_);
  for (auto& [uid, user] : users_) {
    user.server->call_admitter().Tick();
    if (user.connections > 0 || !user.server->call_admitter().is_idle()) continue;
    if (++user.idle_ticks > kMaxIdleServerTicks) unused.push_back(std::move(user.server));
  }
  std::erase_if(users_, [](const auto& user) { return user.second.server == nullptr; });
}

}  // namespace kerncache::rpc
