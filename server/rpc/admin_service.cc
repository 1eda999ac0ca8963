#include "common/time.h"
#include "kerncache/v1/admin.grpc.pb.h"
#include "server/cache/catalog.h"
#include "server/cache/reports.h"
#include "server/rpc/services.h"

namespace kerncache::rpc {
namespace {

using Caller = cache::Caller;

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(Gate* gate, cache::Cache* cache) : gate_(*gate), cache_(*cache) {}

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::GetStatusRequest*,
                         v1::DaemonStatus* status) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      status->set_version(KERNCACHE_VERSION);
      *status->mutable_start_time() = ToProto(start_time_);
      status->set_caller(caller.name);
      status->set_home_namespace(cache_.policy()->HomeOf(caller));
      status->set_admin(cache_.policy()->IsAdmin(caller));
      status->set_keeps_runs(true);
      for (std::string& text : cache::Warnings(cache_)) status->add_warnings(std::move(text));
      if (cache_.tier() != nullptr) status->set_remote(cache_.tier()->name());
      return absl::OkStatus();
    });
  }

  grpc::Status GetStats(grpc::ServerContext* context, const v1::GetStatsRequest*,
                        v1::Stats* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      *response = cache::GetStats(cache_, caller);
      return absl::OkStatus();
    });
  }

  grpc::Status ListRuns(grpc::ServerContext* context, const v1::ListRunsRequest*,
                        v1::ListRunsResponse* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      *response = cache::ListRuns(cache_, caller);
      return absl::OkStatus();
    });
  }

  grpc::Status ListLeases(grpc::ServerContext* context, const v1::ListLeasesRequest*,
                          v1::ListLeasesResponse* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      *response = cache::ListLeases(cache_, caller);
      return absl::OkStatus();
    });
  }

  grpc::Status ExplainMisses(grpc::ServerContext* context, const v1::ExplainMissesRequest* request,
                             v1::ExplainMissesResponse* response) override {
    return Answer(cache::ExplainMisses, context, *request, response);
  }

  grpc::Status Summarize(grpc::ServerContext* context, const v1::SummarizeRequest* request,
                         v1::SummarizeResponse* response) override {
    return Answer(cache::Summarize, context, *request, response);
  }

  grpc::Status Purge(grpc::ServerContext* context, const v1::PurgeRequest* request,
                     v1::Total* response) override {
    return Answer(cache::Purge, context, *request, response);
  }

  grpc::Status Pin(grpc::ServerContext* context, const v1::PinRequest* request,
                   v1::Entry* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      return Respond(cache_.Pin(caller, request->key(), request->pinned()), response);
    });
  }

  grpc::Status PinMatching(grpc::ServerContext* context, const v1::PinMatchingRequest* request,
                           v1::Total* response) override {
    return Answer(cache::PinMatching, context, *request, response);
  }

  grpc::Status Verify(grpc::ServerContext* context, const v1::VerifyRequest* request,
                      grpc::ServerWriter<v1::VerifyProgress>* stream) override {
    return Report(cache::Verify, context, *request, stream);
  }

  grpc::Status Prefetch(grpc::ServerContext* context, const v1::PrefetchRequest* request,
                        grpc::ServerWriter<v1::PrefetchProgress>* stream) override {
    return Report(cache::Prefetch, context, *request, stream);
  }

  grpc::Status PurgeRemote(grpc::ServerContext* context, const v1::PurgeRemoteRequest* request,
                           grpc::ServerWriter<v1::Total>* stream) override {
    return Report(cache::PurgeRemote, context, *request, stream);
  }

 private:
  grpc::Status Answer(auto work, grpc::ServerContext* context, const auto& request,
                      auto* response) {
    return gate_.Serve(context, [&](const Caller& caller) {
      return Respond(work(cache_, caller, request), response);
    });
  }

  grpc::Status Report(auto work, grpc::ServerContext* context, const auto& request, auto* stream) {
    return gate_.Serve(context, [&](const Caller& caller) {
      return work(cache_, caller, request, [&](const auto& progress) {
        const Gate::StallGuard guard(&gate_, context);
        return stream->Write(progress);
      });
    });
  }

  Gate& gate_;
  cache::Cache& cache_;
  const absl::Time start_time_ = absl::Now();
};

}  // namespace

std::unique_ptr<grpc::Service> NewAdminService(Gate* gate, cache::Cache* cache) {
  return std::make_unique<AdminService>(gate, cache);
}

}  // namespace kerncache::rpc
