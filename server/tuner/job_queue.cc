#include "server/tuner/job_queue.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::tuner {
namespace {

constexpr int kMaxJobsPerUser = 1000;
constexpr int kMaxListed = 1000;

absl::Status Stopping() { return absl::UnavailableError("the daemon is stopping"); }

}  // namespace

absl::StatusOr<std::shared_ptr<JobQueue::Job>> JobQueue::Join(const std::string& key,
                                                              const TuningSpec& spec, bool waits) {
  const std::string& user = spec.caller.name;
  const absl::MutexLock lock(&mutex_);
  if (closed_) return Stopping();
  const auto join = [&](const std::shared_ptr<Job>& job) {
    job->users_.insert(user);
    job->gpus_.insert(spec.gpus.begin(), spec.gpus.end());
    job->waiting_callers_ += waits;
    if (waits) job->description_.clear_waits_for_idle_gpu();
    return job;
  };
  const absl::Cleanup wake = [&] { added_.SignalAll(); };
  int queued = 0;
  for (const std::shared_ptr<Job>& job : jobs_) {
    if (job->key_ == key) return join(job);
    queued += job->spec_.caller.name == user;
  }
  if (queued >= kMaxJobsPerUser) {
    return absl::ResourceExhaustedError(
        fmt::format("you have {} tuning jobs queued already", queued));
  }

  Job& job = *jobs_.emplace_back(std::make_shared<Job>(key, spec));
  job.description_.set_id(++last_id_);
  job.description_.set_user(user);
  job.description_.set_state(v1::Job::QUEUED);
  *job.description_.mutable_problem() = spec.gemm.problem;
  *job.description_.mutable_create_time() = ToProto(absl::Now());
  return join(jobs_.back());
}

void JobQueue::Leave(Job& job) {
  const absl::MutexLock lock(&mutex_);
  --job.waiting_callers_;
}

bool JobQueue::IsAwaited(const Job& job) const {
  const absl::MutexLock lock(&mutex_);
  return job.waiting_callers_ > 0;
}

absl::StatusOr<v1::TuneEvent> JobQueue::Await(const Job& job, absl::Duration timeout) const {
  const auto ended = [&] { return job.outcome_.has_value(); };
  const absl::MutexLock lock(&mutex_);
  v1::TuneEvent event;
  if (mutex_.AwaitWithTimeout(absl::Condition(&ended), timeout)) {
    KC_ASSIGN_OR_RETURN(*event.mutable_result(), *job.outcome_);
  } else {
    *event.mutable_job() = job.description_;
  }
  return event;
}

std::shared_ptr<JobQueue::Job> JobQueue::Next(const worker::Gpu& gpu) const {
  std::shared_ptr<Job> next;
  uint64_t longest_ago = UINT64_MAX;
  for (const std::shared_ptr<Job>& job : jobs_) {
    const v1::Job& description = job->description_;
    if (!job->gpus_.contains(gpu.index()) ||
        (job->busy_gpus_.contains(gpu.index()) && job->waiting_callers_ == 0) ||
        (description.has_gpu_index() && description.gpu_index() != gpu.index())) {
      continue;
    }
    const auto turn = last_turn_.find(job->spec_.caller.name);
    const uint64_t when = turn == last_turn_.end() ? 0 : turn->second;
    if (when >= longest_ago) continue;
    next = job;
    longest_ago = when;
  }
  return next;
}

std::shared_ptr<JobQueue::Job> JobQueue::Take(const worker::Gpu& gpu, absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<Job> job;
  while ((job = Next(gpu)) == nullptr) {
    if (closed_ || added_.WaitWithDeadline(&mutex_, deadline)) return nullptr;
  }
  last_turn_[job->spec_.caller.name] = ++turns_;
  job->busy_gpus_.erase(gpu.index());
  job->description_.clear_waits_for_idle_gpu();
  job->description_.set_gpu_index(gpu.index());
  job->description_.set_state(v1::Job::SEARCHING);
  return job;
}

bool JobQueue::YieldToOtherUser(Job& job, const worker::Gpu& gpu) {
  const absl::MutexLock lock(&mutex_);
  if (job.outcome_) return false;
  const std::string& user = job.spec_.caller.name;
  last_turn_[user] = ++turns_;
  if (Next(gpu)->spec_.caller.name == user) return false;
  job.description_.set_state(v1::Job::QUEUED);
  return true;
}

void JobQueue::RetryOnOtherGpu(Job& job, const absl::Status& fault) {
  const absl::MutexLock lock(&mutex_);
  job.gpus_.erase(job.description_.gpu_index());
  job.gpus_.empty() ? EndLocked(job, fault) : RequeueLocked(job);
}

void JobQueue::Requeue(Job& job, bool needs_idle_gpu) {
  const absl::MutexLock lock(&mutex_);
  if (needs_idle_gpu) job.busy_gpus_.insert(job.description_.gpu_index());
  job.description_.set_waits_for_idle_gpu(needs_idle_gpu && job.waiting_callers_ == 0);
  RequeueLocked(job);
}

void JobQueue::RequeueLocked(Job& job) {
  job.description_.clear_gpu_index();
  job.description_.set_state(v1::Job::QUEUED);
  added_.SignalAll();
}

bool JobQueue::HasJobsForIdle(const worker::Gpu& gpu) const {
  const absl::MutexLock lock(&mutex_);
  return std::ranges::any_of(
      jobs_, [&](const auto& job) { return job->busy_gpus_.contains(gpu.index()); });
}

void JobQueue::NoteIdle(const worker::Gpu& gpu) {
  const absl::MutexLock lock(&mutex_);
  for (const std::shared_ptr<Job>& job : jobs_) job->busy_gpus_.erase(gpu.index());
}

absl::Status JobQueue::Report(Job& job, v1::Job::State state, int done, int candidates) {
  const absl::MutexLock lock(&mutex_);
  job.description_.set_state(state);
  job.description_.set_done(done);
  job.description_.set_candidates(candidates);
  return job.outcome_ ? job.outcome_->status() : absl::OkStatus();
}

void JobQueue::End(Job& job, absl::StatusOr<v1::TuneResult> outcome) {
  const absl::MutexLock lock(&mutex_);
  EndLocked(job, std::move(outcome));
}

bool JobQueue::HasEnded(const Job& job) const {
  const absl::MutexLock lock(&mutex_);
  return job.outcome_.has_value();
}

void JobQueue::EndLocked(Job& job, absl::StatusOr<v1::TuneResult> outcome) {
  if (job.outcome_) return;
  job.outcome_ = std::move(outcome);
  jobs_.erase(std::ranges::find(jobs_, &job, &std::shared_ptr<Job>::get));
}

void JobQueue::List(const std::string& user, bool admin, v1::ListJobsResponse& response) const {
  const absl::MutexLock lock(&mutex_);
  for (const std::shared_ptr<Job>& job : jobs_) {
    const v1::Job& description = job->description_;
    for (v1::ListJobsResponse::Gpu& gpu : *response.mutable_gpus()) {
      if (description.has_gpu_index() && description.gpu_index() == gpu.index()) gpu.set_busy(true);
    }
    if ((admin || job->users_.contains(user)) && response.jobs_size() < kMaxListed) {
      *response.add_jobs() = description;
    }
  }
}

absl::Status JobQueue::Cancel(uint64_t id, const std::string& user, bool admin) {
  const absl::MutexLock lock(&mutex_);
  for (const std::shared_ptr<Job>& job : jobs_) {
    if (job->description_.id() != id || !(admin || job->users_.contains(user))) continue;
    if (!admin && job->users_.size() > 1) {
      return absl::PermissionDeniedError(fmt::format("other users asked for job {} too", id));
    }
    EndLocked(*job, absl::AbortedError(fmt::format("{} cancelled the tuning job", user)));
    return absl::OkStatus();
  }
  return absl::NotFoundError(fmt::format("there is no job {}", id));
}

void JobQueue::Close() {
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
  while (!jobs_.empty()) EndLocked(*jobs_.front(), Stopping());
  added_.SignalAll();
}

bool JobQueue::closed() const {
  const absl::MutexLock lock(&mutex_);
  return closed_;
}

}  // namespace kerncache::tuner
