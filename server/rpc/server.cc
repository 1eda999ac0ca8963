#include "server/rpc/server.h"

#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <poll.h>
#include <sys/socket.h>

#include "common/log.h"
#include "common/paths.h"
#include "common/status.h"
#include "server/rpc/services.h"

namespace kerncache::rpc {
namespace {

constexpr std::chrono::seconds kDrainTime(5);

std::shared_ptr<grpc::ServerCredentials> Credentials(const net::TcpSecurity& security) {
  if (security.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(security.client_ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = security.client_ca;
  options.pem_key_cert_pairs.push_back({security.key, security.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const Options& options, cache::Cache* cache,
                                                      tuner::Tuner* tuner) {
  std::unique_ptr<Server> server(new Server(options, cache, tuner));
  KC_RETURN_IF_ERROR(server->StartGrpc(options));
  KC_ASSIGN_OR_RETURN(server->grpc_listener_,
                      net::Listener::Unix(options.runtime_dir + "/" + kGrpcSocket,
                                          std::bind_front(&Server::AcceptGrpc, server.get())));
  KC_ASSIGN_OR_RETURN(server->login_listener_,
                      net::Listener::Unix(options.runtime_dir + "/" + kLoginSocket,
                                          std::bind_front(&Server::AcceptLogin, server.get())));
  return server;
}

Server::Server(const Options& options, cache::Cache* cache, tuner::Tuner* tuner)
    : cache_(cache), gate_(cache, options.security) {
  services_.push_back(NewCacheService(&gate_, cache));
  services_.push_back(NewAdminService(&gate_, cache));
  services_.push_back(NewTunerService(&gate_, tuner));
}

Server::~Server() {
  login_listener_.reset();
  grpc_listener_.reset();
  if (grpc_ != nullptr) grpc_->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

absl::Status Server::StartGrpc(const Options& options) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  for (const auto& service : services_) builder.RegisterService(service.get());
  if (!options.tcp_address.empty()) {
    builder.AddListeningPort(options.tcp_address, Credentials(options.security));
  }
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 16);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // These pings are the heartbeat of a lease's holder.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 5'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 25'000);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", 25'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // A fixed window bounds what an upload buffers, which a measured one would not.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 1 << 20);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
  grpc_ = builder.BuildAndStart();
  if (grpc_ != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "cannot listen on {}: the address is in use or not this machine's, or the TLS files are bad",
      options.tcp_address));
}

void Server::AcceptLogin(Descriptor socket) {
  const absl::StatusOr<net::LocalPeer> peer = net::IdentifyPeer(socket);
  if (!peer.ok()) return Log(LogLevel::kWarning, "{}", Message(peer.status()));
  const std::string line = gate_.LogIn(peer->caller) + "\n";
  send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

void Server::AcceptGrpc(Descriptor socket) {
  auto admit = [&]() -> absl::StatusOr<cache::Admission::Pass> {
    KC_ASSIGN_OR_RETURN(const net::LocalPeer peer, net::IdentifyPeer(socket));
    auto pass = cache_->admission().Admit(peer.caller, cache::Resource::kConnection);
    if (pass.ok()) return pass;
    ForgetClosedConnections();
    return cache_->admission().Admit(peer.caller, cache::Resource::kConnection);
  };
  absl::StatusOr<cache::Admission::Pass> pass = admit();
  if (!pass.ok())
    return Log(LogLevel::kWarning, "refused a connection: {}", Message(pass.status()));
  const int for_grpc = fcntl(socket.get(), F_DUPFD_CLOEXEC, 0);
  if (for_grpc < 0) return;
  grpc::AddInsecureChannelFromFd(grpc_.get(), for_grpc);
  const absl::MutexLock lock(&mu_);
  connections_.push_back({std::move(socket), *std::move(pass)});
}

void Server::ForgetClosedConnections() {
  const absl::MutexLock lock(&mu_);
  std::erase_if(connections_, [](const Connection& connection) {
    pollfd hang_up{.fd = connection.socket.get(), .events = POLLRDHUP};
    return poll(&hang_up, 1, 0) > 0;
  });
}

void Server::Tick() {
  gate_.Tick();
  ForgetClosedConnections();
}

}  // namespace kerncache::rpc
