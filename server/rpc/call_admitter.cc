#include "server/rpc/call_admitter.h"

#include <grpcpp/server.h>
#include <grpcpp/server_context.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "common/run.h"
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

// gRPC sends a response after its handler has returned, on the same thread, and waits for as long
// as the client does not read. This is what the call holds meanwhile.
struct PendingResponse {
  cache::Admission::Permit permit;
  std::optional<CallAdmitter::StallGuard> guard;
};

thread_local PendingResponse pending_response;

class CallWatcher : public grpc::Server::GlobalCallbacks {
 public:
  void PreSynchronousRequest(grpc::ServerContext*) override {}
  void PostSynchronousRequest(grpc::ServerContext*) override {
    pending_response.guard.reset();
    pending_response.permit = {};
  }
};

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string{status.message()}};
}

CallAdmitter::StallGuard::StallGuard(CallAdmitter* call_admitter, grpc::ServerContextBase* context)
    : call_admitter_(call_admitter), context_(context) {
  const absl::MutexLock lock(&call_admitter_->mu_);
  call_admitter_->guards_.insert(this);
}

CallAdmitter::StallGuard::~StallGuard() {
  const absl::MutexLock lock(&call_admitter_->mu_);
  call_admitter_->guards_.erase(this);
}

void CallAdmitter::WatchCalls() { grpc::Server::SetGlobalCallbacks(new CallWatcher); }

absl::StatusOr<cache::Caller> CallAdmitter::Identify(const grpc::ServerContextBase& context) const {
  KC_ASSIGN_OR_RETURN(cache::Caller caller, Authenticate(context));
  const auto found = context.client_metadata().find(kRunMetadata);
  if (found == context.client_metadata().end()) return caller;
  v1::RunIdentity run;
  if (!run.ParseFromArray(found->second.data(), static_cast<int>(found->second.size()))) {
    return absl::InvalidArgumentError(fmt::format("{} is not a RunIdentity", kRunMetadata));
  }
  return cache_->JoinRun(std::move(caller), run);
}

absl::StatusOr<cache::Caller> CallAdmitter::Authenticate(
    const grpc::ServerContextBase& context) const {
  const std::string token = BearerToken(context);
  if (std::optional<cache::Caller> caller =
          peer_ ? login_tokens_->CallerWith(token) : std::nullopt) {
    if (caller->uid == peer_) return *std::move(caller);
    return absl::UnauthenticatedError("a login token works only for the user who got it");
  }
  const std::shared_ptr<const cache::Policy> policy = cache_->policy();
  if (std::optional<cache::Caller> caller = policy->CallerWithToken(token)) return *caller;
  if (peer_) {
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

grpc::Status CallAdmitter::Serve(grpc::ServerContextBase* context, Handler handler,
                                 const google::protobuf::Message* request,
                                 const google::protobuf::Message* response) {
  ++serving_;
  const absl::Cleanup served = [this] { --serving_; };
  return ToGrpc([&]() -> absl::Status {
    KC_ASSIGN_OR_RETURN(cache::Caller caller, Identify(*context));
    KC_ASSIGN_OR_RETURN(cache::Admission::Permit permit,
                        cache_->admission().Admit(caller, cache::Resource::kCall));
    permit.CountRequests(1);
    Call call{std::move(caller), std::move(permit)};
    if (request != nullptr) KC_RETURN_IF_ERROR(call.ChargeMessage(request->ByteSizeLong()));
    KC_RETURN_IF_ERROR(handler(call));
    if (const size_t size = response ? response->ByteSizeLong() : 0;
        size > cache::kSmallMessageSize) {
      KC_RETURN_IF_ERROR(
          call.ChargeMessage(2 * size));  // A parsed listing is thrice its encoded size.
      pending_response.guard.emplace(this, context);
    }
    // The client may make its next call as soon as it has the status.
    call.permit.Finish();
    pending_response.permit = std::move(call.permit);
    return absl::OkStatus();
  }());
}

void CallAdmitter::Tick() {
  const absl::MutexLock lock(&mu_);
  for (StallGuard* guard : guards_) {
    if (++guard->idle_ticks_ > kMaxIdleTicks) guard->context_->TryCancel();
  }
}

}  // namespace kerncache::rpc
