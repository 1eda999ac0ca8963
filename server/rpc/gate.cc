#include "server/rpc/gate.h"

#include <grpcpp/server_context.h>
#include <openssl/rand.h>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "common/run.h"
#include "common/sha256.h"
#include "common/status.h"
#include "fmt/core.h"

namespace kerncache::rpc {
namespace {

constexpr int kMaxIdleTicks = 60;

std::string BearerToken(const grpc::ServerContextBase& context) {
  constexpr absl::string_view kScheme = "Bearer ";
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return "";
  const absl::string_view value(found->second.data(), found->second.size());
  return std::string(absl::StartsWithIgnoreCase(value, kScheme) ? value.substr(kScheme.size())
                                                                : "");
}

// The server hands gRPC its Unix connections as descriptors, and nothing else.
bool IsLocal(const grpc::ServerContextBase& context) {
  const std::string peer = context.peer();
  return peer.starts_with("fd:") || peer.starts_with("unix:");  // By the release of gRPC.
}

std::string RandomToken() {
  std::string bytes(32, '\0');
  if (RAND_bytes(reinterpret_cast<unsigned char*>(bytes.data()), 32) != 1) std::abort();
  return absl::BytesToHexString(bytes);
}

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string{status.message()}};
}

Gate::StallGuard::StallGuard(Gate* gate, grpc::ServerContextBase* context)
    : gate_(gate), context_(context) {
  const absl::MutexLock lock(&gate_->mu_);
  gate_->guards_.insert(this);
}

Gate::StallGuard::~StallGuard() {
  const absl::MutexLock lock(&gate_->mu_);
  gate_->guards_.erase(this);
}

std::string Gate::LogIn(const cache::Caller& caller) {
  const absl::MutexLock lock(&mu_);
  std::string& token = tokens_[caller];
  if (token.empty()) {
    token = RandomToken();
    callers_by_digest_.emplace(Sha256(token), caller);
  }
  return token;
}

absl::StatusOr<cache::Caller> Gate::Identify(const grpc::ServerContextBase& context) const {
  KC_ASSIGN_OR_RETURN(cache::Caller caller, Authenticate(context));
  const auto found = context.client_metadata().find(kRunMetadata);
  if (found == context.client_metadata().end()) return caller;
  v1::RunIdentity run;
  if (!run.ParseFromArray(found->second.data(), static_cast<int>(found->second.size()))) {
    return absl::InvalidArgumentError(fmt::format("{} is not a RunIdentity", kRunMetadata));
  }
  return cache_->JoinRun(std::move(caller), run);
}

absl::StatusOr<cache::Caller> Gate::Authenticate(const grpc::ServerContextBase& context) const {
  const std::string token = BearerToken(context);
  const bool local = IsLocal(context);
  if (local) {
    const std::string digest = Sha256(token);
    const absl::ReaderMutexLock lock(&mu_);
    const auto found = callers_by_digest_.find(digest);
    if (found != callers_by_digest_.end()) return found->second;
  }
  const std::shared_ptr<const cache::Policy> policy = cache_->policy();
  if (std::optional<cache::Caller> caller = policy->CallerWithToken(token)) return *caller;
  if (local) {
    return absl::UnauthenticatedError(
        "the call has no current token: read one from login.sock, or run `kerncache token`");
  }
  // TLS has already verified any certificate that gets this far.
  if (const auto tls = context.auth_context(); tls != nullptr && token.empty()) {
    for (const grpc::string_ref& name : tls->FindPropertyValues("x509_common_name")) {
      return cache::Caller{.name = "cert:" + std::string(name.begin(), name.end())};
    }
  }
  if (security_.AdmitsAnyone(!policy->token_digests.empty())) {
    return cache::Caller{.name = net::kAnonymous};
  }
  return absl::UnauthenticatedError(
      "a call over TCP needs a configured token or client certificate");
}

grpc::Status Gate::Serve(const grpc::ServerContextBase* context,
                         absl::FunctionRef<absl::Status(const cache::Caller&)> handler) {
  return ToGrpc([&]() -> absl::Status {
    KC_ASSIGN_OR_RETURN(const cache::Caller caller, Identify(*context));
    KC_ASSIGN_OR_RETURN(const cache::Admission::Pass pass,
                        cache_->admission().Admit(caller, cache::Resource::kCall));
    pass.CountRequests(1);
    return handler(caller);
  }());
}

void Gate::Tick() {
  const absl::MutexLock lock(&mu_);
  for (StallGuard* guard : guards_) {
    if (++guard->idle_ticks_ > kMaxIdleTicks) guard->context_->TryCancel();
  }
}

}  // namespace kerncache::rpc
