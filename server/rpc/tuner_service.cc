#include <grpcpp/server_context.h>

#include "kerncache/v1/tuner.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/tuner/tuner.h"

namespace kerncache::rpc {
namespace {

using Caller = cache::Caller;

class TunerService final : public v1::Tuner::Service {
 public:
  TunerService(Gate* gate, tuner::Tuner* tuner) : gate_(*gate), tuner_(*tuner) {}

  grpc::Status Tune(grpc::ServerContext* context, const v1::TuneRequest* request,
                    grpc::ServerWriter<v1::TuneEvent>* stream) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      Gate::StallGuard guard(&gate_, context);
      return tuner_.Tune(caller, *request, [&](const v1::TuneEvent& event) {
        guard.Progress();
        return stream->Write(event);
      });
    });
  }

  grpc::Status BatchTune(grpc::ServerContext* context, const v1::BatchTuneRequest* request,
                         grpc::ServerWriter<v1::BatchTuneResponse>* stream) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      Gate::StallGuard guard(&gate_, context);
      return tuner_.BatchTune(caller, *request, [&](const v1::BatchTuneResponse& response) {
        guard.Progress();
        return stream->Write(response);
      });
    });
  }

  grpc::Status ListJobs(grpc::ServerContext* context, const v1::ListJobsRequest*,
                        v1::ListJobsResponse* response) override {
    return gate_.Serve(context, [&](const Caller& caller) {
      *response = tuner_.ListJobs(caller);
      return absl::OkStatus();
    });
  }

  grpc::Status CancelJob(grpc::ServerContext* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse*) override {
    return gate_.Serve(
        context, [&](const Caller& caller) { return tuner_.CancelJob(caller, request->id()); });
  }

 private:
  Gate& gate_;
  tuner::Tuner& tuner_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTunerService(Gate* gate, tuner::Tuner* tuner) {
  return std::make_unique<TunerService>(gate, tuner);
}

}  // namespace kerncache::rpc
