// The methods of Client that talk to the tuner.

#include <cstdlib>

#include "client/cpp/connection.h"
#include "common/text.h"
#include "kerncache/client.h"

namespace kerncache {

absl::StatusOr<v1::TuneEvent> Client::Tune(
    const v1::TuneRequest& request, const std::function<void(const v1::Job&)>& on_progress) const {
  v1::TuneRequest sent = request;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && !sent.has_visible_gpus()) sent.set_visible_gpus(Printable(visible));
  v1::TuneEvent last;
  KC_RETURN_IF_ERROR(connection_->Stream<v1::TuneEvent>(sent, [&](const v1::TuneEvent& event) {
    if (event.has_job() && on_progress) on_progress(event.job());
    last = event;
    return absl::OkStatus();
  }));
  return last;
}

absl::StatusOr<v1::ListJobsResponse> Client::ListJobs() const {
  return connection_->Call<v1::ListJobsResponse>(v1::ListJobsRequest());
}

absl::Status Client::CancelJob(uint64_t id) const {
  v1::CancelJobRequest request;
  request.set_id(id);
  return connection_->Call<v1::CancelJobResponse>(request).status();
}

}  // namespace kerncache
