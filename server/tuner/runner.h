#ifndef KERNCACHE_SERVER_TUNER_RUNNER_H_
#define KERNCACHE_SERVER_TUNER_RUNNER_H_

#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cache/cache.h"
#include "server/tuner/compiler.h"
#include "server/tuner/coroutine.h"
#include "server/tuner/gpu.h"
#include "server/tuner/job_queue.h"
#include "server/tuner/results.h"

namespace kerncache::tuner {

// Runs the queue's jobs on one GPU, alternating between users, until the queue is closed.
// Thread-safe.
class Runner {
 public:
  // What the runners share. All of it must outlive them.
  struct Shared {
    cache::Cache& cache;
    const Machine& machine;
    JobQueue& queue;
    const Results& results;
    NvrtcPool& nvrtc;
  };

  Runner(Shared shared, const worker::Gpu& gpu, bool may_exclude_others);

  const worker::Gpu& description() const { return gpu_.description(); }

  // Why the GPU could not be used, when that was last tried.
  absl::Status fault() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  void Run(JobQueue::Job& job, Coroutine& coroutine) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<v1::TuneResult> Tune(JobQueue::Job& job, Coroutine& coroutine);
  absl::Status ChooseMemory(const JobQueue::Job& job);

  const Shared shared_;
  Gpu gpu_;
  mutable absl::Mutex mutex_;
  absl::Status fault_ ABSL_GUARDED_BY(mutex_) = gpu_.fault();
  std::jthread thread_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_RUNNER_H_
