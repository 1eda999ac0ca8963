#include "server/tuner/gpu.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/status.h"
#include "common/time.h"
#include "fmt/core.h"

namespace kerncache::tuner {
namespace {

// Starting CUDA, or cuBLAS, can mean reading hundreds of megabytes from a cold disk.
constexpr absl::Duration kStartTime = absl::Minutes(1);

// A token bucket: of a GPU that others use we take this share of the time, with a burst of 15 s
// worth. That makes at most 1.5% of any minute.
constexpr double kShare = 0.012;
constexpr absl::Duration kBurst = absl::Seconds(15);

// How long before work that should take this many microseconds counts as hung.
absl::Duration HangTimeout(double microseconds) {
  return absl::Seconds(3) + 20 * absl::Microseconds(microseconds);
}

absl::StatusOr<worker::Response> Describe(const char* program) {
  worker::Request request;
  request.mutable_describe();
  return ChildProcess(program).Call(request, kStartTime);
}

}  // namespace

absl::StatusOr<Machine> ProbeMachine() {
  KC_ASSIGN_OR_RETURN(const worker::Response gpus, Describe(kGpuProgram));
  KC_ASSIGN_OR_RETURN(const worker::Response nvrtc, Describe(kCompilerProgram));
  Machine machine = {.nvrtc_version = nvrtc.version(), .cublas_version = gpus.version()};
  std::string why_none = "there is no GPU of sm_80 or later";
  for (const worker::Gpu& gpu : gpus.gpus()) {
    if (gpu.capability() < 80) continue;
    if (std::ranges::count(nvrtc.capabilities(), gpu.capability()) > 0) {
      machine.gpus.push_back(gpu);
    } else {
      why_none = fmt::format("NVRTC {} cannot compile for the {}, which is sm_{}", nvrtc.version(),
                             gpu.model(), gpu.capability());
    }
  }
  if (machine.gpus.empty()) return absl::FailedPreconditionError(why_none);
  return machine;
}

Device DeviceOf(const worker::Gpu& gpu) {
  return {.capability = gpu.capability(),
          .multiprocessors = gpu.multiprocessors(),
          .shared_memory = gpu.shared_memory(),
          .bytes_per_microsecond = gpu.bytes_per_microsecond()};
}

Gpu::Gpu(worker::Gpu description, std::string cublas_version, bool may_exclude_others)
    : description_(std::move(description)),
      may_exclude_others_(may_exclude_others),
      child_(kGpuProgram, std::move(cublas_version)) {
  if (!may_exclude_others_ && !description_.restriction().empty()) {
    SetFault(absl::FailedPreconditionError(description_.restriction()));
  }
}

void Gpu::SetFault(const absl::Status& status) {
  fault_ = WithContext(status, fmt::format("cannot use GPU {}", description_.index()));
}

bool Gpu::is_throttled() const { return absl::Now() + kBurst < usage_paid_at_; }

absl::StatusOr<worker::Response> Gpu::Call(worker::Request request, absl::Duration timeout) {
  // On a shared GPU the worker waits for its time slices, and pauses between them.
  KC_ASSIGN_OR_RETURN(worker::Response response,
                      child_.Call(std::move(request), time_slice_ > 0 ? 2 * timeout : timeout));
  time_slice_ = response.turn_microseconds();
  usage_paid_at_ = std::max(usage_paid_at_, absl::Now()) +
                   absl::Microseconds(response.taken_microseconds()) / kShare;
  return response;
}

absl::Status Gpu::Open() {
  if (child_.running() || SteadyNow() < retry_at_) return fault_;
  prepared_ = false;
  worker::Request request;
  request.mutable_open()->set_index(description_.index());
  request.mutable_open()->set_may_exclude_others(may_exclude_others_);
  SetFault(Call(std::move(request), kStartTime).status());
  if (!fault_.ok()) {
    Close();
    retry_at_ = SteadyNow() + kRetryTime;
  }
  return fault_;
}

Gpu::Neighbors Gpu::Inspect() {
  worker::Request request;
  request.mutable_inspect()->set_pci_bus_id(description_.pci_bus_id());
  request.mutable_inspect()->set_is_open(child_.running());
  const absl::StatusOr<worker::Response> response = inspector_.Call(request, kStartTime);
  if (response.ok() && !response->in_use()) return kNone;
  return response.ok() && response->nearly_full() ? kNearlyFull : kSome;
}

absl::Status Gpu::Prepare(worker::Prepare problem) {
  KC_RETURN_IF_ERROR(Open());
  problem.set_memory(memory_);
  // The reference uses no tensor cores.
  const absl::Duration timeout = kStartTime + HangTimeout(100 * problem.expected_microseconds());
  worker::Request request;
  *request.mutable_prepare() = std::move(problem);
  const absl::Status status = Call(std::move(request), timeout).status();
  prepared_ = status.ok();
  return status;
}

void Gpu::Release() {
  worker::Request request;
  request.mutable_release();
  if (child_.running()) Call(std::move(request), kStartTime).IgnoreError();
  prepared_ = false;
}

absl::StatusOr<double> Gpu::Measure(worker::Measure plan, double expected_microseconds) {
  worker::Request request;
  *request.mutable_measure() = std::move(plan);
  KC_ASSIGN_OR_RETURN(const worker::Response response,
                      Call(std::move(request), HangTimeout(10 * expected_microseconds)));
  if (response.microseconds_size() != 1) return absl::DataLossError("the worker sent no time");
  return response.microseconds(0);
}

absl::StatusOr<worker::Response> Gpu::Benchmark(const worker::Race& benchmark,
                                                double expected_microseconds) {
  worker::Request request;
  *request.mutable_race() = benchmark;
  KC_ASSIGN_OR_RETURN(
      worker::Response response,
      Call(std::move(request), kStartTime + HangTimeout(200 * expected_microseconds)));
  if (response.microseconds_size() != benchmark.names_size()) {
    return absl::DataLossError("the worker sent too few times");
  }
  return response;
}

}  // namespace kerncache::tuner
