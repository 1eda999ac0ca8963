// Serving tuned GEMMs: look up the result, or else have one of the GPUs search for it.

#ifndef KERNCACHE_SERVER_TUNER_TUNER_H_
#define KERNCACHE_SERVER_TUNER_TUNER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kerncache/v1/tuner.pb.h"
#include "server/cache/cache.h"
#include "server/tuner/compiler.h"
#include "server/tuner/gpu.h"
#include "server/tuner/gpu_choice.h"
#include "server/tuner/job_queue.h"
#include "server/tuner/results.h"
#include "server/tuner/runner.h"

namespace kerncache::tuner {

// The methods are those of kerncache/v1/tuner.proto. Thread-safe.
class Tuner {
 public:
  // Looks for the chosen GPUs in the background. Finding none is no error
  // until somebody wants to tune, which makes it look again. The cache must outlive the tuner.
  Tuner(cache::Cache* cache, GpuChoice gpus);
  ~Tuner() { Close(); }

  // Blocks until the last event, or until `send` returns false.
  absl::Status Tune(const cache::Caller& caller, const v1::TuneRequest& request,
                    absl::FunctionRef<bool(const v1::TuneEvent&)> send);

  absl::Status BatchTune(const cache::Caller& caller, const v1::BatchTuneRequest& batch,
                         absl::FunctionRef<bool(const v1::BatchTuneResponse&)> send);

  v1::ListJobsResponse ListJobs(const cache::Caller& caller);
  absl::Status CancelJob(const cache::Caller& caller, uint64_t id);

  // Ends all jobs, and so releases their callers.
  void Close();

 private:
  void Start();
  std::set<int> GpusFor(const v1::TuneRequest& request) const;
  absl::Status AwaitStart();
  absl::StatusOr<TuningSpec> Check(const cache::Caller& caller, const v1::TuneRequest& request);
  absl::StatusOr<v1::TuneEvent> FirstEvent(const cache::Caller& caller, v1::TuneRequest request,
                                           bool stored_only);

  cache::Cache& cache_;
  const GpuChoice choice_;
  // If it follows its callers, the daemon's CUDA_VISIBLE_DEVICES, which its children do not get.
  const std::optional<std::string> own_visible_gpus_;
  JobQueue queue_;

  absl::Mutex mutex_;
  bool looking_ ABSL_GUARDED_BY(mutex_) = true;
  absl::Status found_ ABSL_GUARDED_BY(mutex_) = absl::UnavailableError("CUDA is still starting");
  absl::Time retry_at_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;

  // Start() sets these before `found_` is OK.
  Machine machine_;
  std::optional<Results> results_;
  std::optional<NvrtcPool> nvrtc_;
  std::deque<Runner> runners_;

  std::jthread starter_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_TUNER_H_
