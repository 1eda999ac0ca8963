// Authenticates every gRPC call, and applies its user's limits.

#ifndef KERNCACHE_SERVER_RPC_CALL_ADMITTER_H_
#define KERNCACHE_SERVER_RPC_CALL_ADMITTER_H_

#include <atomic>
#include <optional>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/cache.h"
#include "server/net/identity.h"
#include "server/rpc/login_tokens.h"

namespace grpc {
class ServerContextBase;
class Status;
}  // namespace grpc

namespace kerncache::rpc {

grpc::Status ToGrpc(const absl::Status& status);

// A caller, for the length of one call.
struct Call : cache::Caller {
  // Charges for a message that is kept until the call ends.
  absl::Status ChargeMessage(uint64_t message_size) {
    return message_size <= cache::kSmallMessageSize ? absl::OkStatus()
                                                    : permit.ChargeMemory(2 * message_size);
  }

  cache::Admission::Permit permit;
};

// Thread-safe.
class CallAdmitter {
 public:
  // Cancels a call whose peer neither sends nor reads for a minute, and so frees its thread and the
  // space that it holds. Lives within the call's handler.
  class StallGuard {
   public:
    StallGuard(CallAdmitter* call_admitter, grpc::ServerContextBase* context);
    StallGuard(const StallGuard&) = delete;
    ~StallGuard();

    void Progress() { idle_ticks_ = 0; }

   private:
    friend class CallAdmitter;

    CallAdmitter* const call_admitter_;
    grpc::ServerContextBase* const context_;
    std::atomic<int> idle_ticks_ = 0;
  };

  using Handler = absl::FunctionRef<absl::Status(Call&)>;

  // Call once, before any server is built.
  static void WatchCalls();

  // `peer` is the user at the other end of all of this server's connections, or none for TCP. The
  // cache and the tokens must outlive the admitter.
  CallAdmitter(cache::Cache* cache, const LoginTokens* login_tokens, net::TcpSecurity security,
               std::optional<uid_t> peer)
      : cache_(cache), login_tokens_(login_tokens), security_(std::move(security)), peer_(peer) {}

  // Says who is calling, and for which run.
  absl::StatusOr<cache::Caller> Identify(const grpc::ServerContextBase& context) const;

  // Runs a blocking handler for whoever is calling, within their limits. The request is charged to
  // them, and so is the response of a unary call, until gRPC has sent it.
  grpc::Status Serve(grpc::ServerContextBase* context, Handler handler,
                     const google::protobuf::Message* request = nullptr,
                     const google::protobuf::Message* response = nullptr);

  bool is_idle() const { return serving_ == 0; }

  // Call about once a second.
  void Tick();

 private:
  absl::StatusOr<cache::Caller> Authenticate(const grpc::ServerContextBase& context) const;

  cache::Cache* const cache_;
  const LoginTokens* const login_tokens_;
  const net::TcpSecurity security_;
  const std::optional<uid_t> peer_;
  std::atomic<int> serving_ = 0;

  mutable absl::Mutex mu_;
  std::set<StallGuard*> guards_ ABSL_GUARDED_BY(mu_);
};

// Moves a result into a call's response. A miss becomes NOT_FOUND.
template <typename Response>
absl::Status Respond(absl::StatusOr<Response> result, Response* response) {
  if (!result.ok()) return result.status();
  *response = *std::move(result);
  return absl::OkStatus();
}

inline absl::Status NoSuchEntry() { return absl::NotFoundError("there is no such entry"); }

inline absl::Status Respond(absl::StatusOr<std::optional<v1::Entry>> result, v1::Entry* response) {
  if (!result.ok()) return result.status();
  if (!*result) return NoSuchEntry();
  *response = **std::move(result);
  return absl::OkStatus();
}

}  // namespace kerncache::rpc

#endif  // KERNCACHE_SERVER_RPC_CALL_ADMITTER_H_
