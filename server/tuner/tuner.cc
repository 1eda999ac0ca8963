#include "server/tuner/tuner.h"

#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "common/log.h"
#include "common/status.h"
#include "common/text.h"
#include "common/time.h"
#include "common/units.h"
#include "fmt/format.h"
#include "kernels/names.h"
#include "server/cache/blocking_lease.h"
#include "server/tuner/probes.h"

namespace kerncache::tuner {
namespace {

constexpr int kMaxConfigs = 256;
constexpr int kMaxBatch = 1000;
constexpr absl::Duration kIdleTime = absl::Seconds(20);
constexpr absl::Duration kMaxWaitForOtherNodes = absl::Minutes(1);
constexpr absl::Duration kProgressInterval = absl::Milliseconds(200);
constexpr absl::Duration kStartPatience = absl::Seconds(8);  // Less than a client's.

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

absl::StatusOr<worker::Gpu> GpuOfModel(const Machine& machine, const std::string& model) {
  std::set<std::string> models;
  for (const worker::Gpu& gpu : machine.gpus) {
    if (model.empty() || gpu.model() == model) return gpu;
    models.insert(gpu.model());
  }
  return absl::FailedPreconditionError(fmt::format("this daemon has no {} to tune on, only {}",
                                                   Quote(model), fmt::join(models, " and ")));
}

}  // namespace

Tuner::Tuner(cache::Cache* cache, std::optional<std::vector<int>> gpus)
    : cache_(*cache), starter_([this, gpus = std::move(gpus)] { Start(gpus); }) {}

void Tuner::Start(const std::optional<std::vector<int>>& gpus) {
  machine_ = FindGpus(gpus);
  if (machine_.ok()) {
    results_.emplace(&cache_, *machine_);
    compiler_.emplace(results_->CubinStorage(),
                      std::clamp<int>(std::thread::hardware_concurrency(), 1, 32),
                      machine_->nvrtc_version);
    for (const worker::Gpu& gpu : machine_->gpus) {
      Log(LogLevel::kInfo, "tuning on GPU {}, {}, with NVRTC {} and cuBLAS {}", gpu.index(),
          gpu.model(), machine_->nvrtc_version, machine_->cublas_version);
      workers_.emplace_back([this, &gpu] { Work(gpu); });
    }
  } else {
    Log(LogLevel::kInfo, "not tuning: {}", Message(machine_.status()));
  }
  started_.Notify();
}

absl::Status Tuner::AwaitStart() const {
  if (!started_.WaitForNotificationWithTimeout(kStartPatience)) {
    return absl::UnavailableError("CUDA is still starting");
  }
  return machine_.ok() ? absl::OkStatus()
                       : absl::FailedPreconditionError(machine_.status().message());
}

absl::StatusOr<Order> Tuner::Check(const cache::Caller& caller,
                                   const v1::TuneRequest& request) const {
  KC_ASSIGN_OR_RETURN(const Gemm gemm, Gemm::From(request.problem()));
  if (request.configs_size() > kMaxConfigs) {
    return absl::InvalidArgumentError(fmt::format("there are {} configs, and the limit is {}",
                                                  request.configs_size(), kMaxConfigs));
  }
  KC_RETURN_IF_ERROR(WithContext(AwaitStart(), "this daemon cannot tune"));
  KC_ASSIGN_OR_RETURN(const worker::Gpu gpu, GpuOfModel(*machine_, request.gpu_model()));

  uint64_t bytes = gemm.outputs() * sizeof(float);  // The reference result.
  for (const Buffer& buffer : gemm.buffers()) bytes += buffer.size;
  if (bytes > gpu.memory() / 2) {
    return absl::ResourceExhaustedError(
        fmt::format("tuning this needs {}, and may take only half of the GPU's {}",
                    FormatSize(bytes), FormatSize(gpu.memory())));
  }
  Order order = {caller,
                 gemm,
                 gpu.model(),
                 {request.configs().begin(), request.configs().end()},
                 request.refine()};
  for (v1::Config& config : order.configs) config.DiscardUnknownFields();
  KC_RETURN_IF_ERROR(CheckConfigs(gemm, DeviceOf(gpu), order.configs));
  return order;
}

absl::Status Tuner::Tune(const cache::Caller& caller, const v1::TuneRequest& request,
                         absl::FunctionRef<bool(const v1::TuneEvent&)> send) {
  KC_ASSIGN_OR_RETURN(const Order order, Check(caller, request));
  v1::TuneEvent event;
  if (std::optional<v1::TuneResult> stored = results_->Find(order)) {
    *event.mutable_result() = *std::move(stored);
    event.set_hit(true);
    send(event);
    return absl::OkStatus();
  }

  KC_ASSIGN_OR_RETURN(const auto job,
                      queue_.Join(results_->KeyOf(order).SerializeAsString(), order));
  for (absl::Duration patience;; patience = kProgressInterval) {
    KC_ASSIGN_OR_RETURN(event, queue_.Await(*job, patience));
    if (!send(event) || event.has_result() || request.no_wait()) return absl::OkStatus();
  }
}

absl::StatusOr<v1::TuneEvent> Tuner::FirstEvent(const cache::Caller& caller,
                                                v1::TuneRequest request, bool stored_only) {
  v1::TuneEvent first;
  if (stored_only) {
    KC_ASSIGN_OR_RETURN(const Order order, Check(caller, request));
    if (std::optional<v1::TuneResult> stored = results_->FindAgain(order)) {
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

v1::ListJobsResponse Tuner::ListJobs(const cache::Caller& caller) const {
  v1::ListJobsResponse response;
  if (const absl::Status status = AwaitStart(); !status.ok()) {
    response.set_unavailable_reason(std::string(Message(status)));
    return response;
  }
  for (const worker::Gpu& gpu : machine_->gpus) {
    v1::ListJobsResponse::Gpu& listed = *response.add_gpus();
    listed.set_index(gpu.index());
    listed.set_model(gpu.model());
  }
  queue_.List(caller.name, cache_.policy()->IsAdmin(caller), response);
  return response;
}

absl::Status Tuner::CancelJob(const cache::Caller& caller, uint64_t id) {
  return queue_.Cancel(id, caller.name, cache_.policy()->IsAdmin(caller));
}

void Tuner::Work(const worker::Gpu& description) {
  Gpu gpu(description, machine_->cublas_version);
  while (!queue_.closed()) {
    if (const std::shared_ptr<JobQueue::Job> job = queue_.Take(description, kIdleTime)) {
      queue_.End(*job, Run(*job, gpu));
    } else {
      gpu.Close();
    }
  }
}

absl::StatusOr<v1::TuneResult> Tuner::Run(JobQueue::Job& job, Gpu& gpu) {
  // The first winner stands, also if another node found it, or a job that ended just after this
  // one's caller missed.
  const Order& order = job.order();
  const cache::BlockingLease lease(cache_, results_->KeyOf(order), kMaxWaitForOtherNodes);
  if (std::optional<v1::TuneResult> stored = results_->FindAgain(order)) return *std::move(stored);

  const SearchOptions options = {
      .configs = order.configs,
      .earlier = results_->EarlierTimings(order),
      .refine = order.refine,
      .on_progress = std::bind_front(&JobQueue::Report, &queue_, std::ref(job))};
  absl::StatusOr<v1::TuneResult> result = SearchWithProbes(order.gemm, options, *compiler_, gpu);
  const std::string name = ProblemName(order.gemm.problem);
  if (!result.ok()) {
    Log(LogLevel::kWarning, "did not tune {}: {}", name, Message(result.status()));
    return result;
  }
  results_->Save(order, *result);
  Log(LogLevel::kInfo, "tuned {} for {} in {}", name, order.caller.name,
      kerncache::FormatDuration(FromProto(result->tuning_time())));
  return result;
}

}  // namespace kerncache::tuner
