// What every gRPC call passes through: who is calling, and may they make another call?

#ifndef KERNCACHE_SERVER_RPC_GATE_H_
#define KERNCACHE_SERVER_RPC_GATE_H_

#include <atomic>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/cache.h"
#include "server/net/identity.h"

namespace grpc {
class ServerContextBase;
class Status;
}  // namespace grpc

namespace kerncache::rpc {

grpc::Status ToGrpc(const absl::Status& status);

// Thread-safe.
class Gate {
 public:
  // Cancels a call whose peer neither sends nor reads for a minute, and so frees its thread and the
  // space that it holds. Lives within the call's handler.
  class StallGuard {
   public:
    StallGuard(Gate* gate, grpc::ServerContextBase* context);
    StallGuard(const StallGuard&) = delete;
    ~StallGuard();

    void Progress() { idle_ticks_ = 0; }

   private:
    friend class Gate;

    Gate* const gate_;
    grpc::ServerContextBase* const context_;
    std::atomic<int> idle_ticks_ = 0;
  };

  // The cache must outlive the gate.
  Gate(cache::Cache* cache, net::TcpSecurity security)
      : cache_(cache), security_(std::move(security)) {}

  // Returns the token that stands for a local caller, on the Unix socket, until the daemon stops.
  std::string LogIn(const cache::Caller& caller);

  // Says who is calling, and for which run.
  absl::StatusOr<cache::Caller> Identify(const grpc::ServerContextBase& context) const;

  // Runs a blocking handler for whoever is calling, within their limit of calls.
  grpc::Status Serve(const grpc::ServerContextBase* context,
                     absl::FunctionRef<absl::Status(const cache::Caller&)> handler);

  // Call about once a second.
  void Tick();

 private:
  absl::StatusOr<cache::Caller> Authenticate(const grpc::ServerContextBase& context) const;

  cache::Cache* const cache_;
  const net::TcpSecurity security_;

  mutable absl::Mutex mu_;
  // One token for each identity, however often it logs in.
  std::map<cache::Caller, std::string> tokens_ ABSL_GUARDED_BY(mu_);
  // Looking up a digest takes a time that says nothing about any token.
  std::map<std::string, cache::Caller> callers_by_digest_ ABSL_GUARDED_BY(mu_);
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

#endif  // KERNCACHE_SERVER_RPC_GATE_H_
