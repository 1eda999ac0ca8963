#include "common/time.h"
#include "common/version.h"
#include "kerncache/v1/admin.grpc.pb.h"
#include "server/cache/admin/bulk_operations.h"
#include "server/cache/admin/reports.h"
#include "server/cache/admin/summary.h"
#include "server/cache/report/overview.h"
#include "server/cache/report/run_report.h"
#include "server/rpc/services.h"

namespace kerncache::rpc {
namespace {

using Caller = cache::Caller;

class AdminService final : public v1::Admin::Service {
 public:
  AdminService(CallAdmitter* call_admitter, cache::Cache* cache)
      : call_admitter_(*call_admitter), cache_(*cache) {}

  grpc::Status GetStatus(grpc::ServerContext* context, const v1::GetStatusRequest*,
                         v1::DaemonStatus* status) override {
    return call_admitter_.Serve(context, [&](const Caller& caller) {
      status->set_version(kVersion);
      *status->mutable_start_time() = ToProto(start_time_);
      status->set_caller(caller.name);
      status->set_home_namespace(cache_.policy()->HomeOf(caller));
      status->set_admin(cache_.policy()->IsAdmin(caller));
      for (std::string& text : cache::Warnings(cache_)) status->add_warnings(std::move(text));
      if (const cache::Replicator* replicator = cache_.replicator()) {
        status->set_remote(replicator->name());
        for (const std::string& text : replicator->health().errors) status->add_errors(text);
        for (const std::string& space : replicator->namespaces(caller)) {
          if (!cache_.policy()->Allows(caller, cache::Right::kRead, space)) continue;
          status->add_remote_namespaces(space);
        }
      }
      return absl::OkStatus();
    });
  }

  grpc::Status GetStats(grpc::ServerContext* context, const v1::GetStatsRequest* request,
                        v1::Stats* response) override {
    return Answer(cache::GetStats, context, *request, response);
  }

  grpc::Status ListRuns(grpc::ServerContext* context, const v1::ListRunsRequest* request,
                        v1::ListRunsResponse* response) override {
    return Answer(cache::ListRuns, context, *request, response);
  }

  grpc::Status GetRunReport(grpc::ServerContext* context, const v1::GetRunReportRequest* request,
                            v1::RunReport* response) override {
    return AnswerInSlot(cache::GetRunReport, context, *request, response);
  }

  grpc::Status GetOverview(grpc::ServerContext* context, const v1::GetOverviewRequest* request,
                           v1::Overview* response) override {
    return Answer(cache::GetOverview, context, *request, response);
  }

  grpc::Status ListLeases(grpc::ServerContext* context, const v1::ListLeasesRequest* request,
                          v1::ListLeasesResponse* response) override {
    return Answer(cache::ListLeases, context, *request, response);
  }

  grpc::Status ExplainMisses(grpc::ServerContext* context, const v1::ExplainMissesRequest* request,
                             v1::ExplainMissesResponse* response) override {
    return AnswerInSlot(cache::ExplainMisses, context, *request, response);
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
    auto pin = [](cache::Cache& cache, const Caller& caller, const v1::PinRequest& request) {
      return cache.Pin(caller, request.key(), request.pinned());
    };
    return Answer(pin, context, *request, response);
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

  grpc::Status Flush(grpc::ServerContext* context, const v1::FlushRequest* request,
                     v1::FlushResponse* response) override {
    return call_admitter_.Serve(context, [&](const Caller&) {
      const auto is_wanted = [&] { return !context->IsCancelled(); };
      *response = cache_.Flush(FromProto(request->max_wait()), is_wanted);
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Answer(auto work, grpc::ServerContext* context, const auto& request,
                      auto* response) {
    auto answer = [&](const Caller& caller) {
      return Respond(work(cache_, caller, request), response);
    };
    return call_admitter_.Serve(context, answer, &request, response);
  }

  // For work that reads much, and so waits for one of the caller's slots for scans.
  grpc::Status AnswerInSlot(auto work, grpc::ServerContext* context, const auto& request,
                            auto* response) {
    auto in_slot = [&](cache::Cache& cache, const Caller& caller, const auto& request) {
      const cache::PerUserSemaphore::Slot slot = cache.admission().scans().Acquire(caller.name);
      return work(cache, caller, request);
    };
    return Answer(in_slot, context, request, response);
  }

  grpc::Status Report(auto work, grpc::ServerContext* context, const auto& request, auto* stream) {
    auto report = [&](const Caller& caller) {
      return work(cache_, caller, request, [&](const auto& progress) {
        const CallAdmitter::StallGuard guard(&call_admitter_, context);
        return stream->Write(progress);
      });
    };
    return call_admitter_.Serve(context, report, &request);
  }

  CallAdmitter& call_admitter_;
  cache::Cache& cache_;
  const absl::Time start_time_ = absl::Now();
};

}  // namespace

std::unique_ptr<grpc::Service> NewAdminService(CallAdmitter* call_admitter, cache::Cache* cache) {
  return std::make_unique<AdminService>(call_admitter, cache);
}

}  // namespace kerncache::rpc
