#ifndef KERNCACHE_SERVER_TUNER_JOB_QUEUE_H_
#define KERNCACHE_SERVER_TUNER_JOB_QUEUE_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/tuner/results.h"

namespace kerncache::tuner {

// The jobs that wait or run. Users take turns, and each one's jobs run in order. A job that has
// begun stays on its GPU, and may be paused there. Thread-safe.
class JobQueue {
 public:
  class Job {
   public:
    Job(std::string key, TuningSpec spec) : key_(std::move(key)), spec_(std::move(spec)) {}

    const TuningSpec& spec() const { return spec_; }

   private:
    friend class JobQueue;

    const std::string key_;
    const TuningSpec spec_;

    // Guarded by the queue's mutex.
    v1::Job description_;
    std::set<std::string> users_;
    std::set<int> gpus_;       // Where it may run, and has not failed.
    std::set<int> busy_gpus_;  // Where it waits for other processes to leave.
    int waiting_callers_ = 0;
    std::optional<absl::StatusOr<v1::TuneResult>> outcome_;
  };

  // Returns the job with this key, after adding it if there is none. A caller that `waits` must
  // Leave() when it no longer does.
  absl::StatusOr<std::shared_ptr<Job>> Join(const std::string& key, const TuningSpec& spec,
                                            bool waits);
  void Leave(Job& job);
  bool IsAwaited(const Job& job) const;

  // Waits for the job to end. Returns its result or its error, or else how far it has come.
  absl::StatusOr<v1::TuneEvent> Await(const Job& job, absl::Duration timeout) const;

  // Waits for a job for this GPU, new or paused, and marks it as running there. Returns null if
  // none came.
  std::shared_ptr<Job> Take(const worker::Gpu& gpu, absl::Duration timeout);

  // Marks a running job as paused if another user has a job for its GPU, and returns whether.
  bool YieldToOtherUser(Job& job, const worker::Gpu& gpu);

  // Requeues a job whose GPU cannot be used for the other GPUs, or ends it if none is left.
  void RetryOnOtherGpu(Job& job, const absl::Status& fault);

  // Requeues a job. If it `needs_idle_gpu`, this GPU takes it again only after NoteIdle(), or once
  // a caller waits for it.
  void Requeue(Job& job, bool needs_idle_gpu);
  bool HasJobsForIdle(const worker::Gpu& gpu) const;
  void NoteIdle(const worker::Gpu& gpu);

  // Returns an error if the job has been ended, and so should be abandoned.
  absl::Status Report(Job& job, v1::Job::State state, int done, int candidates);

  // Only a job's first ending counts.
  void End(Job& job, absl::StatusOr<v1::TuneResult> outcome);
  bool HasEnded(const Job& job) const;

  // Adds the jobs that `user` may see, and marks their GPUs, and those of all others, as busy.
  void List(const std::string& user, bool admin, v1::ListJobsResponse& response) const;

  absl::Status Cancel(uint64_t id, const std::string& user, bool admin);

  // Ends every job, and refuses new ones.
  void Close();
  bool closed() const;

 private:
  std::shared_ptr<Job> Next(const worker::Gpu& gpu) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void RequeueLocked(Job& job) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndLocked(Job& job, absl::StatusOr<v1::TuneResult> outcome)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_;
  absl::CondVar added_;
  std::list<std::shared_ptr<Job>> jobs_ ABSL_GUARDED_BY(mutex_);       // Oldest first.
  std::map<std::string, uint64_t> last_turn_ ABSL_GUARDED_BY(mutex_);  // By user.
  uint64_t turns_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_JOB_QUEUE_H_
