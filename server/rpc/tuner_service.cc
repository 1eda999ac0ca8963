#include <grpcpp/server_context.h>

#include "kerncache/v1/tuner.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/tuner/tuner.h"

namespace kerncache::rpc {
namespace {

using Caller = cache::Caller;

class TunerService final : public v1::Tuner::Service {
 public:
  TunerService(CallAdmitter* call_admitter, tuner::Tuner* tuner)
      : call_admitter_(*call_admitter), tuner_(*tuner) {}

  grpc::Status Tune(grpc::ServerContext* context, const v1::TuneRequest* request,
                    grpc::ServerWriter<v1::TuneEvent>* stream) override {
    return call_admitter_.Serve(context, [&](const Caller& caller) {
      CallAdmitter::StallGuard guard(&call_admitter_, context);
      return tuner_.Tune(caller, *request, [&](const v1::TuneEvent& event) {
        guard.Progress();
        return stream->Write(event);
      });
    });
  }

  grpc::Status BatchTune(grpc::ServerContext* context, const v1::BatchTuneRequest* request,
                         grpc::ServerWriter<v1::BatchTuneResponse>* stream) override {
    return call_admitter_.Serve(context, [&](const Caller& caller) {
      CallAdmitter::StallGuard guard(&call_admitter_, context);
      return tuner_.BatchTune(caller, *request, [&](const v1::BatchTuneResponse& response) {
        guard.Progress();
        return stream->Write(response);
      });
    });
  }

  grpc::Status ListJobs(grpc::ServerContext* context, const v1::ListJobsRequest*,
                        v1::ListJobsResponse* response) override {
    return call_admitter_.Serve(context, [&](const Caller& caller) {
      *response = tuner_.ListJobs(caller);
      return absl::OkStatus();
    });
  }

  grpc::Status CancelJob(grpc::ServerContext* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse*) override {
    return call_admitter_.Serve(
        context, [&](const Caller& caller) { return tuner_.CancelJob(caller, request->id()); });
  }

 private:
  CallAdmitter& call_admitter_;
  tuner::Tuner& tuner_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTunerService(CallAdmitter* call_admitter, tuner::Tuner* tuner) {
  return std::make_unique<TunerService>(call_admitter, tuner);
}

}  // namespace kerncache::rpc
