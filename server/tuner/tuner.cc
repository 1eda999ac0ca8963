#include "server/tuner/tuner.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/format.h"
#include "server/tuner/memory.h"
#include "server/tuner/search.h"
#include "server/tuner/visible_gpus.h"

namespace kerncache::tuner {
namespace {

constexpr int kMaxConfigs = 256;
constexpr int kMaxBatch = 1000;
constexpr absl::Duration kProgressInterval = absl::Milliseconds(200);
constexpr absl::Duration kStartTimeout = absl::Seconds(8);  // Less than a client's.

absl::StatusOr<Machine> FindGpus(const std::optional<std::vector<int>>& wanted) {
  if (wanted && wanted->empty()) return absl::FailedPreconditionError("it runs with --gpus none");
  KC_ASSIGN_OR_RETURN(Machine machine, ProbeMachine());
  if (!wanted) return machine;
  for (const int index : *wanted) {
    if (std::ranges::count(machine.gpus, index, &worker::Gpu::index) == 0) {
      return absl::FailedPreconditionError(
          fmt::format("--gpus names {}, which is not a GPU of sm_80 or later", index));
    }
  }
  std::erase_if(machine.gpus, [&](const worker::Gpu& gpu) {
    return std::ranges::count(*wanted, gpu.index()) == 0;
  });
  return machine;
}

// Prefers one of those that are `visible`.
absl::StatusOr<worker::Gpu> GpuOfModel(const Machine& machine, const std::string& model,
                                       const std::set<int>& visible) {
  std::vector<worker::Gpu> gpus = machine.gpus;
  std::stable_partition(gpus.begin(), gpus.end(),
                        [&](const auto& gpu) { return visible.contains(gpu.index()); });
  std::set<std::string> models;
  for (const worker::Gpu& gpu : gpus) {
    if (model.empty() || gpu.model() == model) return gpu;
    models.insert(gpu.model());
  }
  return absl::FailedPreconditionError(fmt::format("this daemon has no {} to tune on, only {}",
                                                   Quote(model), fmt::join(models, " and ")));
}

// The value of the job that started the daemon says nothing of later ones. A MIG instance can be
// used only by a process that names it.
std::optional<std::string> TakeVisibleGpus() {
  const char* value = std::getenv("CUDA_VISIBLE_DEVICES");
  if (value == nullptr || std::string_view(value).starts_with("MIG-")) return std::nullopt;
  std::string names = value;
  ChildProcess::LeaveOutVisibleGpus();
  return names;
}

}  // namespace

Tuner::Tuner(cache::Cache* cache, GpuChoice gpus)
    : cache_(*cache),
      choice_(std::move(gpus)),
      own_visible_gpus_(choice_.follows_callers ? TakeVisibleGpus() : std::nullopt),
      starter_([this] { Start(); }) {}

void Tuner::Start() {
  const std::optional<std::vector<int>>& gpus = choice_.indices;
  // The driver, Fabric Manager or NVIDIA's libraries may come later than the daemon.
  absl::StatusOr<Machine> machine;
  while (!(machine = FindGpus(gpus)).ok()) {
    const absl::Status failure = absl::FailedPreconditionError(machine.status().message());
    const absl::MutexLock lock(&mutex_);
    if (found_ != failure) Log(LogLevel::kInfo, "not tuning: {}", Message(failure));
    found_ = failure;
    retry_at_ = SteadyNow() + kRetryTime;
    looking_ = false;
    const auto is_woken = [this]()
                              ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return looking_ || closed_; };
    mutex_.Await(absl::Condition(&is_woken));
    if (!looking_) return;
  }

  machine_ = *std::move(machine);
  results_.emplace(&cache_, machine_);
  nvrtc_.emplace(std::clamp<int>(std::thread::hardware_concurrency(), 1, 32),
                 machine_.nvrtc_version);
  for (const worker::Gpu& gpu : machine_.gpus) {
    const Runner& runner =
        runners_.emplace_back(Runner::Shared{cache_, machine_, queue_, *results_, *nvrtc_}, gpu,
                              /*may_exclude_others=*/gpus.has_value());
    if (const absl::Status fault = runner.fault(); !fault.ok()) {
      Log(LogLevel::kWarning, "not tuning for now: {}", Message(fault));
      continue;
    }
    Log(LogLevel::kInfo, "tuning on GPU {}, {} at {}, with NVRTC {} and cuBLAS {}", gpu.index(),
        gpu.model(), gpu.pci_bus_id(), machine_.nvrtc_version, machine_.cublas_version);
  }
  const absl::MutexLock lock(&mutex_);
  found_ = absl::OkStatus();
  looking_ = false;
}

absl::Status Tuner::AwaitStart() {
  const absl::MutexLock lock(&mutex_);
  if (!found_.ok() && !closed_ && SteadyNow() > retry_at_) looking_ = true;
  const auto has_looked = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !looking_; };
  mutex_.AwaitWithTimeout(absl::Condition(&has_looked), kStartTimeout);
  return found_;
}

std::set<int> Tuner::GpusFor(const v1::TuneRequest& request) const {
  const bool is_named = choice_.follows_callers && request.has_visible_gpus();
  return VisibleGpus(machine_.gpus, is_named ? request.visible_gpus() : own_visible_gpus_);
}

absl::StatusOr<TuningSpec> Tuner::Check(const cache::Caller& caller,
                                        const v1::TuneRequest& request) {
  KC_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::From(request.problem()));
  if (request.configs_size() > kMaxConfigs) {
    return absl::InvalidArgumentError(fmt::format("there are {} configs, and the limit is {}",
                                                  request.configs_size(), kMaxConfigs));
  }
  KC_RETURN_IF_ERROR(WithContext(AwaitStart(), "this daemon cannot tune"));
  std::set<int> gpus = GpusFor(request);
  KC_ASSIGN_OR_RETURN(const worker::Gpu gpu, GpuOfModel(machine_, request.gpu_model(), gpus));
  for (const worker::Gpu& other : machine_.gpus) {
    if (other.model() != gpu.model()) gpus.erase(other.index());
  }
  if ((gemm.scaled() || gemm.groups || gemm.epilogue) && gpu.capability() != 90) {
    return absl::FailedPreconditionError(
        fmt::format("FP8, groups and epilogues need sm_90, and the {} is sm_{}", gpu.model(),
                    gpu.capability()));
  }

  if (const uint64_t bytes = LeastMemoryFor(gemm); bytes > gpu.memory() / 2) {
    return absl::ResourceExhaustedError(
        fmt::format("tuning this needs {}, and may take only half of the GPU's {}",
                    FormatSize(bytes), FormatSize(gpu.memory())));
  }
  TuningSpec spec = {caller,           gemm,
                     gpu.model(),      {request.configs().begin(), request.configs().end()},
                     request.refine(), std::move(gpus)};
  for (v1::Config& config : spec.configs) config.DiscardUnknownFields();
  KC_RETURN_IF_ERROR(CheckConfigs(gemm, DeviceOf(gpu), spec.configs));
  return spec;
}

absl::Status Tuner::Tune(const cache::Caller& caller, const v1::TuneRequest& request,
                         absl::FunctionRef<bool(const v1::TuneEvent&)> send) {
  KC_ASSIGN_OR_RETURN(const TuningSpec spec, Check(caller, request));
  v1::TuneEvent event;
  if (std::optional<v1::TuneResult> stored = results_->Find(spec)) {
    *event.mutable_result() = *std::move(stored);
    event.set_hit(true);
    send(event);
    return absl::OkStatus();
  }

  if (spec.gpus.empty()) {
    return absl::FailedPreconditionError(fmt::format(
        "this daemon tunes only on the GPUs that its caller may use, and has no {} among {}",
        spec.gpu_model,
        Quote(request.has_visible_gpus() ? request.visible_gpus()
                                         : own_visible_gpus_.value_or(""))));
  }
  const bool waits = !request.no_wait();
  KC_ASSIGN_OR_RETURN(const auto job,
                      queue_.Join(results_->KeyOf(spec).SerializeAsString(), spec, waits));
  const absl::Cleanup leave = [&] {
    if (waits) queue_.Leave(*job);
  };
  for (absl::Duration timeout;; timeout = kProgressInterval) {
    KC_ASSIGN_OR_RETURN(event, queue_.Await(*job, timeout));
    if (!send(event) || event.has_result() || request.no_wait()) return absl::OkStatus();
  }
}

absl::StatusOr<v1::TuneEvent> Tuner::FirstEvent(const cache::Caller& caller,
                                                v1::TuneRequest request, bool stored_only) {
  v1::TuneEvent first;
  if (stored_only) {
    KC_ASSIGN_OR_RETURN(const TuningSpec spec, Check(caller, request));
    if (std::optional<v1::TuneResult> stored = results_->FindAgain(spec)) {
      *first.mutable_result() = *std::move(stored);
      first.set_hit(true);
    }
    return first;
  }
  request.set_no_wait(true);
  KC_RETURN_IF_ERROR(Tune(caller, request, [&](const v1::TuneEvent& event) {
    first = event;
    return true;
  }));
  return first;
}

absl::Status Tuner::BatchTune(const cache::Caller& caller, const v1::BatchTuneRequest& batch,
                              absl::FunctionRef<bool(const v1::BatchTuneResponse&)> send) {
  if (batch.requests_size() > kMaxBatch) {
    return absl::InvalidArgumentError(fmt::format("there are {} requests, and the limit is {}",
                                                  batch.requests_size(), kMaxBatch));
  }
  KC_RETURN_IF_ERROR(WithContext(AwaitStart(), "this daemon cannot tune"));
  for (const v1::TuneRequest& request : batch.requests()) {
    absl::StatusOr<v1::TuneEvent> event = FirstEvent(caller, request, batch.stored_only());
    v1::BatchTuneResponse response;
    response.set_code(static_cast<int>(event.status().code()));
    response.set_message(std::string(Message(event.status())));
    if (event.ok()) {
      if (const int count = event->result().timings_size(); count > 1) {
        event->mutable_result()->mutable_timings()->DeleteSubrange(1, count - 1);
      }
      *response.mutable_event() = *std::move(event);
    }
    if (!send(response)) break;
  }
  return absl::OkStatus();
}

v1::ListJobsResponse Tuner::ListJobs(const cache::Caller& caller) {
  v1::ListJobsResponse response;
  if (const absl::Status status = AwaitStart(); !status.ok()) {
    response.set_unavailable_reason(std::string(Message(status)));
    return response;
  }
  for (const Runner& runner : runners_) {
    const worker::Gpu& gpu = runner.description();
    v1::ListJobsResponse::Gpu& listed = *response.add_gpus();
    listed.set_index(gpu.index());
    listed.set_model(gpu.model());
    listed.set_pci_bus_id(gpu.pci_bus_id());
    listed.set_unavailable_reason(std::string(Message(runner.fault())));
  }
  queue_.List(caller.name, cache_.policy()->IsAdmin(caller), response);
  return response;
}

absl::Status Tuner::CancelJob(const cache::Caller& caller, uint64_t id) {
  return queue_.Cancel(id, caller.name, cache_.policy()->IsAdmin(caller));
}

void Tuner::Close() {
  queue_.Close();
  const absl::MutexLock lock(&mutex_);
  closed_ = true;
}

}  // namespace kerncache::tuner
