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
constexpr int kTicksToKeepAWing = 60;
// What gRPC takes for a connection, beyond what any connection is charged.
constexpr uint64_t kTransportMemory = 32 * kKiB;

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, cache::Cache* cache,
                                                      tuner::Tuner* tuner) {
  std::unique_ptr<Server> server(new Server(options, cache, tuner));
  if (!server->hang_ups_.valid()) return ErrnoError("cannot watch connections");
  if (!options.tcp_address.empty()) {
    KC_ASSIGN_OR_RETURN(server->tcp_, Wing::ForTcp(server->shared_, options.tcp_address));
  }
  auto listen = [&, self = server.get()](const char* name, const net::Reception::Service* service) {
    return net::Listener::Unix(options.runtime_dir + "/" + name, [=](Descriptor socket) {
      self->ForgetClosedConnections();
      self->reception_->Receive(service, std::move(socket));
    });
  };
  KC_ASSIGN_OR_RETURN(server->grpc_listener_, listen(kGrpcSocket, &server->grpc_service_));
  KC_ASSIGN_OR_RETURN(server->login_listener_, listen(kLoginSocket, &server->login_service_));
  return server;
}

Server::Server(const Options& options, cache::Cache* cache, tuner::Tuner* tuner)
    : shared_{cache, tuner, &logins_, options.security},
      login_service_{.serve = std::bind_front(&Server::ServeLogin, this)},
      grpc_service_{.serve = std::bind_front(&Server::ServeGrpc, this), .descriptors = 2},
      hang_ups_(epoll_create1(EPOLL_CLOEXEC)),
      reception_(options.descriptors) {
  // gRPC shuts itself down with its last server, so the daemon's own user keeps one.
  users_[geteuid()] = {.wing = Wing::ForUser(shared_, geteuid()), .connections = 1};
}

Server::~Server() {
  login_listener_.reset();
  grpc_listener_.reset();
  reception_.reset();
  const absl::MutexLock lock(&mu_);
  std::vector<std::jthread> draining;
  if (tcp_ != nullptr) draining.emplace_back(&Wing::Drain, tcp_.get(), kDrainTime);
  for (auto& [uid, user] : users_) draining.emplace_back(&Wing::Drain, user.wing.get(), kDrainTime);
}

void Server::ServeLogin(net::Guest guest) {
  const std::string line = logins_.LogIn(guest.peer.caller) + "\n";
  send(guest.socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

void Server::ServeGrpc(net::Guest guest) {
  absl::StatusOr<cache::Admission::Pass> pass =
      shared_.cache->admission().Admit(guest.peer.caller, cache::Resource::kConnection);
  const absl::Status admitted = pass.ok() ? pass->Hold(kTransportMemory) : pass.status();
  if (!admitted.ok()) return Log(LogLevel::kWarning, "refused a connection: {}", Message(admitted));

  const int socket = guest.socket.get();
  const absl::MutexLock lock(&mu_);
  Descriptor for_grpc(fcntl(socket, F_DUPFD_CLOEXEC, 0));
  epoll_event hang_up{.events = EPOLLRDHUP, .data = {.fd = socket}};
  if (!for_grpc.valid() || epoll_ctl(hang_ups_.get(), EPOLL_CTL_ADD, socket, &hang_up) != 0) return;
  User& user = users_[*guest.peer.caller.uid];
  if (user.wing == nullptr) user.wing = Wing::ForUser(shared_, *guest.peer.caller.uid);
  user.wing->Serve(std::move(for_grpc));
  ++user.connections;
  user.idle_ticks = 0;
  connections_.emplace(socket, Connection{std::move(guest), *std::move(pass)});
}

void Server::ForgetClosedConnections() {
  const absl::MutexLock lock(&mu_);
  for (epoll_event event{}; epoll_wait(hang_ups_.get(), &event, 1, 0) > 0;) {
    const int socket = event.data.fd;
    epoll_ctl(hang_ups_.get(), EPOLL_CTL_DEL, socket, nullptr);
    --users_[*connections_.extract(socket).mapped().guest.peer.caller.uid].connections;
  }
}

void Server::Tick() {
  if (tcp_ != nullptr) tcp_->gate().Tick();
  ForgetClosedConnections();
  std::vector<std::unique_ptr<Wing>> unused;  // Destroyed after the lock is released.
  const absl::MutexLock lock(&mu_);
  for (auto& [uid, user] : users_) {
    user.wing->gate().Tick();
    if (user.connections > 0 || !user.wing->gate().is_idle()) continue;
    if (++user.idle_ticks > kTicksToKeepAWing) unused.push_back(std::move(user.wing));
  }
  std::erase_if(users_, [](const auto& user) { return user.second.wing == nullptr; });
}

}  // namespace kerncache::rpc
