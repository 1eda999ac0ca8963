#include "server/tuner/runner.h"

#include <functional>
#include <map>
#include <memory>
#include <utility>

#include "common/log.h"
#include "common/status.h"
#include "common/time.h"
#include "common/units.h"
#include "kernels/names.h"
#include "server/cache/blocking_lease.h"
#include "server/tuner/memory.h"
#include "server/tuner/probes.h"

namespace kerncache::tuner {
namespace {

constexpr absl::Duration kIdleTime = absl::Seconds(20);
// Between looks at whether a GPU that jobs wait for has become idle.
constexpr absl::Duration kLookInterval = absl::Seconds(2);
constexpr absl::Duration kMaxWaitForOtherNodes = absl::Minutes(1);

// How long a job runs before it yields to another user's. A paused job must compute its reference
// again, so this is long enough for an ordinary job to finish. On a shared GPU, jobs are throttled
// for most of their time.
constexpr absl::Duration kQuantum = absl::Seconds(3);
constexpr absl::Duration kQuantumOnSharedGpu = absl::Seconds(20);

}  // namespace

Runner::Runner(Shared shared, const worker::Gpu& gpu, bool may_exclude_others)
    : shared_(shared),
      gpu_(gpu, shared.machine.cublas_version, may_exclude_others),
      thread_(&Runner::Work, this) {}

absl::Status Runner::fault() const {
  const absl::MutexLock lock(&mutex_);
  return fault_;
}

void Runner::Work() {
  JobQueue& queue = shared_.queue;
  std::map<std::shared_ptr<JobQueue::Job>, Coroutine> begun;
  absl::Time last_job = SteadyNow();
  while (!queue.closed()) {
    const bool looks = queue.HasJobsForIdle(description());
    if (const auto job = queue.Take(description(), looks ? kLookInterval : kIdleTime)) {
      const auto run = std::bind_front(&Runner::Run, this, std::ref(*job));
      if (!begun.try_emplace(job, run).first->second.Resume()) begun.erase(job);
      last_job = SteadyNow();
    } else if (looks) {
      if (SteadyNow() - last_job > kIdleTime) gpu_.Close();
      if (gpu_.Inspect() == Gpu::kNone) queue.NoteIdle(description());
    } else {
      gpu_.Close();
      gpu_.StopInspecting();
    }
    // Those that were cancelled while paused.
    std::erase_if(begun, [&](const auto& paused) { return queue.HasEnded(*paused.first); });
  }
}

void Runner::Run(JobQueue::Job& job, Coroutine& coroutine) {
  absl::StatusOr<v1::TuneResult> result = Tune(job, coroutine);
  {
    const absl::MutexLock lock(&mutex_);
    fault_ = gpu_.fault();
  }
  if (!result.ok() && result.status() != gpu_.fault()) {
    const bool needs_idle_gpu =
        gpu_.memory() == worker::Prepare::SMALL && absl::IsResourceExhausted(result.status());
    const bool has_yielded =
        gpu_.memory() == worker::Prepare::WHILE_IDLE && gpu_.Inspect() != Gpu::kNone;
    if (needs_idle_gpu || has_yielded) return shared_.queue.Requeue(job, needs_idle_gpu);
  }
  if (!result.ok()) {
    Log(LogLevel::kWarning, "did not tune {}: {}", ProblemName(job.spec().gemm.problem),
        Message(result.status()));
  }
  if (result.ok() || result.status() != gpu_.fault()) {
    return shared_.queue.End(job, std::move(result));
  }
  shared_.queue.RetryOnOtherGpu(job, result.status());
}

// A caller that waits allocates nothing meanwhile. Any other process may need all that is free.
absl::Status Runner::ChooseMemory(const JobQueue::Job& job) {
  if (shared_.queue.IsAwaited(job)) {
    gpu_.set_memory(worker::Prepare::HALF_OF_FREE);
    return absl::OkStatus();
  }
  const Gpu::Neighbors neighbors = gpu_.Inspect();
  gpu_.set_memory(neighbors == Gpu::kNone ? worker::Prepare::WHILE_IDLE : worker::Prepare::SMALL);
  if (neighbors == Gpu::kNearlyFull) gpu_.Close();
  if (neighbors == Gpu::kNearlyFull ||
      (neighbors == Gpu::kSome && LeastMemoryFor(job.spec().gemm) > kSmallBuffers)) {
    return absl::ResourceExhaustedError("it needs an idle GPU");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::TuneResult> Runner::Tune(JobQueue::Job& job, Coroutine& coroutine) {
  const TuningSpec& spec = job.spec();
  const Results& results = shared_.results;
  absl::Time quantum_start = SteadyNow();
  absl::Duration paused;
  const auto report = [&](v1::Job::State state, int done, int candidates) {
    const absl::Time now = SteadyNow();
    const bool pauses =
        now - quantum_start > (gpu_.time_slice() > 0 ? kQuantumOnSharedGpu : kQuantum) &&
        shared_.queue.YieldToOtherUser(job, description());
    const bool was_left =
        gpu_.memory() == worker::Prepare::HALF_OF_FREE && !shared_.queue.IsAwaited(job);
    if (pauses || was_left) gpu_.Release();
    if (pauses) {
      coroutine.Pause();
      quantum_start = SteadyNow();
      paused += quantum_start - now;
    }
    if (pauses || was_left) KC_RETURN_IF_ERROR(ChooseMemory(job));
    return shared_.queue.Report(job, state, done, candidates);
  };

  // An existing result is kept, whether it is from another node, or from a job that ended just
  // after this one's caller missed.
  const cache::BlockingLease lease(shared_.cache, results.KeyOf(spec), kMaxWaitForOtherNodes);
  while (!lease.Await(absl::Milliseconds(100))) {
    KC_RETURN_IF_ERROR(report(v1::Job::SEARCHING, 0, 0));
  }
  if (std::optional<v1::TuneResult> stored = results.FindAgain(spec)) return *std::move(stored);

  paused = absl::ZeroDuration();
  KC_RETURN_IF_ERROR(ChooseMemory(job));
  const SearchOptions options = {.configs = spec.configs,
                                 .earlier = results.EarlierTimings(spec),
                                 .refine = spec.refine,
                                 .on_progress = report};
  Compiler compiler(&shared_.nvrtc, results.CubinsFor(spec));
  KC_ASSIGN_OR_RETURN(v1::TuneResult result, SearchWithProbes(spec.gemm, options, compiler, gpu_));
  const absl::Duration time = FromProto(result.tuning_time()) - paused;
  *result.mutable_tuning_time() = ToProto(time);
  results.Save(spec, result);
  Log(LogLevel::kInfo, "tuned {} for {} in {}", ProblemName(spec.gemm.problem), spec.caller.name,
      kerncache::FormatDuration(time));
  return result;
}

}  // namespace kerncache::tuner
