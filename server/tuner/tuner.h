// Serving tuned GEMMs: look up the result, or else have one of the GPUs search for it.

#ifndef KERNCACHE_SERVER_TUNER_TUNER_H_
#define KERNCACHE_SERVER_TUNER_TUNER_H_

#include <cstdint>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "kerncache/v1/tuner.pb.h"
#include "server/cache/cache.h"
#include "server/tuner/compiler.h"
#include "server/tuner/gpu.h"
#include "server/tuner/job_queue.h"
#include "server/tuner/results.h"

namespace kerncache::tuner {

// The methods are those of kerncache/v1/tuner.proto. Thread-safe.
class Tuner {
 public:
  // Looks for the GPUs with these indices, or for all, in the background. Finding none is no error
  // until somebody wants to tune. The cache must outlive the tuner.
  Tuner(cache::Cache* cache, std::optional<std::vector<int>> gpus);
  ~Tuner() { Close(); }

  // Blocks until the last event, or until `send` returns false.
  absl::Status Tune(const cache::Caller& caller, const v1::TuneRequest& request,
                    absl::FunctionRef<bool(const v1::TuneEvent&)> send);

  absl::Status BatchTune(const cache::Caller& caller, const v1::BatchTuneRequest& batch,
                         absl::FunctionRef<bool(const v1::BatchTuneResponse&)> send);

  v1::ListJobsResponse ListJobs(const cache::Caller& caller) const;
  absl::Status CancelJob(const cache::Caller& caller, uint64_t id);

  // Ends all jobs, and so releases their callers.
  void Close() { queue_.Close(); }

 private:
  void Start(const std::optional<std::vector<int>>& gpus);
  absl::Status AwaitStart() const;
  absl::StatusOr<Order> Check(const cache::Caller& caller, const v1::TuneRequest& request) const;
  absl::StatusOr<v1::TuneEvent> FirstEvent(const cache::Caller& caller, v1::TuneRequest request,
                                           bool stored_only);
  void Work(const worker::Gpu& description);
  absl::StatusOr<v1::TuneResult> Run(JobQueue::Job& job, Gpu& gpu);

  cache::Cache& cache_;
  JobQueue queue_;

  // Start() sets these, and then notifies.
  absl::StatusOr<Machine> machine_;
  std::optional<Results> results_;
  std::optional<Compiler> compiler_;
  std::vector<std::jthread> workers_;  // One for each GPU.
  absl::Notification started_;

  std::jthread starter_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_TUNER_H_
