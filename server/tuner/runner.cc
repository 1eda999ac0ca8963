#include "server/tuner/runner.h"

#include <algorithm>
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
#include "server/tuner/probes.h"

namespace kerncache::tuner {
namespace {

constexpr absl::Duration kIdleTime = absl::Seconds(20);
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
  while (!queue.closed()) {
    if (const std::shared_ptr<JobQueue::Job> job = queue.Take(description(), kIdleTime)) {
      const auto run = std::bind_front(&Runner::Run, this, std::ref(*job));
      if (!begun.try_emplace(job, run).first->second.Resume()) begun.erase(job);
    } else {
      gpu_.Close();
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
  if (!result.ok()) {
    Log(LogLevel::kWarning, "did not tune {}: {}", ProblemName(job.spec().gemm.problem),
        Message(result.status()));
  }
  if (result.ok() || result.status() != gpu_.fault()) {
    return shared_.queue.End(job, std::move(result));
  }
  const int peers =
      std::ranges::count(shared_.machine.gpus, description().model(), &worker::Gpu::model);
  shared_.queue.RetryOnOtherGpu(job, peers, result.status());
}

absl::StatusOr<v1::TuneResult> Runner::Tune(JobQueue::Job& job, Coroutine& coroutine) {
  const TuningSpec& spec = job.spec();
  const Results& results = shared_.results;
  absl::Time quantum_start = SteadyNow();
  absl::Duration paused;
  const auto report = [&](v1::Job::State state, int done, int candidates) {
    const absl::Time now = SteadyNow();
    if (now - quantum_start > (gpu_.time_slice() > 0 ? kQuantumOnSharedGpu : kQuantum) &&
        shared_.queue.YieldToOtherUser(job, description())) {
      gpu_.Release();
      coroutine.Pause();
      quantum_start = SteadyNow();
      paused += quantum_start - now;
    }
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
