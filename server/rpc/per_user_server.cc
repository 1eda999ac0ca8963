#include "server/rpc/per_user_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <mutex>

#include "fmt/core.h"
#include "server/rpc/services.h"

namespace kerncache::rpc {
namespace {

std::shared_ptr<grpc::ServerCredentials> Credentials(const net::TcpSecurity& security) {
  if (security.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(security.client_ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = security.client_ca;
  options.pem_key_cert_pairs.push_back({security.key, security.certificate});
  return grpc::SslServerCredentials(options);
}

void PrepareGrpc() {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  CallAdmitter::WatchCalls();
}

}  // namespace

std::unique_ptr<PerUserServer> PerUserServer::ForUser(const Shared& shared, uid_t uid) {
  return std::unique_ptr<PerUserServer>(new PerUserServer(shared, uid, ""));
}

absl::StatusOr<std::unique_ptr<PerUserServer>> PerUserServer::ForTcp(const Shared& shared,
                                                                     const std::string& address) {
  std::unique_ptr<PerUserServer> server(new PerUserServer(shared, std::nullopt, address));
  if (server->grpc_ != nullptr) return server;
  return absl::FailedPreconditionError(fmt::format(
      "cannot listen on {}: the address is in use or not this machine's, or the TLS files are bad",
      address));
}

PerUserServer::PerUserServer(const Shared& shared, std::optional<uid_t> peer,
                             const std::string& tcp_address)
    : call_admitter_(shared.cache, shared.login_tokens, shared.security, peer) {
  static std::once_flag prepared;
  std::call_once(prepared, PrepareGrpc);
  services_.push_back(NewCacheService(&call_admitter_, shared.cache));
  services_.push_back(NewAdminService(&call_admitter_, shared.cache));
  services_.push_back(NewTunerService(&call_admitter_, shared.tuner));

  grpc::ServerBuilder builder;
  for (const auto& service : services_) builder.RegisterService(service.get());
  if (!peer) builder.AddListeningPort(tcp_address, Credentials(shared.security));
  // This quota bounds what CallAdmitter never sees: incomplete messages, and gRPC's own services.
  const uint64_t memory = shared.cache->admission().memory();
  constexpr uint64_t kPerCall = cache::kResourceMemory[static_cast<int>(cache::Resource::kCall)];
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(memory).SetMaxThreads(static_cast<int>(memory / kPerCall)));
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 16);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // These pings are the heartbeat of a lease's holder.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 5'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 25'000);
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms", 25'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // A small, fixed window bounds what an upload that waits for memory has buffered. It opens for
  // the whole of a message once that is being read.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 128 << 10);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
  grpc_ = builder.BuildAndStart();
}

PerUserServer::~PerUserServer() { Drain(absl::ZeroDuration()); }

void PerUserServer::Serve(Descriptor socket) {
  if (grpc_ != nullptr) grpc::AddInsecureChannelFromFd(grpc_.get(), socket.Release());
}

void PerUserServer::Drain(absl::Duration timeout) {
  if (grpc_ == nullptr) return;
  grpc_->Shutdown(std::chrono::system_clock::now() + absl::ToChronoMilliseconds(timeout));
}

}  // namespace kerncache::rpc
