// kerncache-gpu: checks and times plans on one GPU for the daemon. A faulty kernel ruins a CUDA
// context for good, so this is a process of its own, which the daemon replaces when that happens.

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/strings/escaping.h"
#include "common/status.h"
#include "fmt/core.h"
#include "server/tuner/channel.h"
#include "server/tuner/worker/bench.h"
#include "server/tuner/worker/cublas.h"
#include "server/tuner/worker/driver.h"
#include "server/tuner/worker/neighbors.h"

namespace kerncache::tuner {
namespace {

// A context on a GPU in exclusive-process mode would lock out the users' own jobs.
std::string Restriction(int compute_mode) {
  switch (compute_mode) {
    case CU_COMPUTEMODE_EXCLUSIVE_PROCESS:
      return "it is in exclusive-process mode, and so left to jobs unless the gpus setting names "
             "it";
    case CU_COMPUTEMODE_PROHIBITED:
      return "its compute mode is prohibited";
    default:
      return "";
  }
}

absl::Status DescribeGpu(int index, worker::Gpu& gpu) {
  CUdevice device;
  char model[256];
  size_t memory;
  CUuuid uuid = {};
  KC_RETURN_IF_ERROR(KC_CUDA(cuDeviceGet, &device, index));
  KC_RETURN_IF_ERROR(KC_CUDA(cuDeviceGetName, model, sizeof(model), device));
  KC_RETURN_IF_ERROR(KC_CUDA(cuDeviceTotalMem, &memory, device));
  KC_RETURN_IF_ERROR(KC_CUDA(cuDeviceGetUuid, &uuid, device));
  absl::Status status;
  const auto get = [&](CUdevice_attribute attribute) {
    int value = 0;
    status.Update(KC_CUDA(cuDeviceGetAttribute, &value, attribute, device));
    return value;
  };
  gpu.set_index(index);
  gpu.set_model(model);
  gpu.set_memory(memory);
  const std::string hex = absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)});
  gpu.set_uuid(fmt::format("{}-{}-{}-{}-{}", hex.substr(0, 8), hex.substr(8, 4), hex.substr(12, 4),
                           hex.substr(16, 4), hex.substr(20)));
  gpu.set_capability(10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                     get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  gpu.set_multiprocessors(get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  gpu.set_shared_memory(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
  // As nvidia-smi prints it.
  gpu.set_pci_bus_id(fmt::format("{:08X}:{:02X}:{:02X}.0", get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                                 get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                                 get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)));
  gpu.set_restriction(Restriction(get(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)));
  // From kilohertz and bits, at two transfers a cycle.
  gpu.set_bytes_per_microsecond(2e-3 * get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                                get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
  return status;
}

absl::StatusOr<std::string> CublasVersion() {
  KC_RETURN_IF_ERROR(Cublas().status());
  return std::to_string(KC_CUBLAS(cublasLtGetVersion)());
}

absl::Status Describe(worker::Response& response) {
  int count = 0;
  KC_RETURN_IF_ERROR(KC_CUDA(cuInit, 0));
  KC_RETURN_IF_ERROR(KC_CUDA(cuDeviceGetCount, &count));
  for (int index = 0; index < count; ++index) {
    KC_RETURN_IF_ERROR(DescribeGpu(index, *response.add_gpus()));
  }
  KC_ASSIGN_OR_RETURN(*response.mutable_version(), CublasVersion());
  return absl::OkStatus();
}

absl::Status Inspect(const worker::Inspect& request, worker::Response& response) {
  const Neighbors neighbors = FindNeighbors(request.pci_bus_id(), request.is_open());
  response.set_in_use(neighbors.present);
  response.set_nearly_full(neighbors.nearly_full);
  return absl::OkStatus();
}

class Worker {
 public:
  absl::Status Handle(const worker::Request& request, worker::Response& response) {
    absl::Status status = Dispatch(request, response);
    if (timer_ && timer_->shared()) {
      response.set_turn_microseconds(timer_->time_slice());
      response.set_taken_microseconds(timer_->TakeUsage());
    }
    return status;
  }

 private:
  absl::Status Dispatch(const worker::Request& request, worker::Response& response) {
    if (request.has_describe()) return Describe(response);
    if (request.has_inspect()) return Inspect(request.inspect(), response);
    if (request.has_open()) return Open(request.open(), request.version());
    if (request.has_prepare()) return Prepare(request.prepare());
    if (request.has_release()) {
      Release();
      return absl::OkStatus();
    }
    if (bench_ == nullptr) return absl::FailedPreconditionError("no problem is prepared");
    if (request.has_race()) return bench_->Benchmark(request.race(), response);
    KC_ASSIGN_OR_RETURN(const double microseconds, bench_->Measure(request.measure()));
    response.add_microseconds(microseconds);
    return absl::OkStatus();
  }

  absl::Status Open(const worker::Open& request, const std::string& expected_version) {
    KC_ASSIGN_OR_RETURN(const std::string version, CublasVersion());
    KC_RETURN_IF_ERROR(CheckVersion("cuBLAS", version, expected_version));
    CUdevice device;
    CUcontext context;
    KC_RETURN_IF_ERROR(KC_CUDA(cuInit, 0));
    KC_RETURN_IF_ERROR(KC_CUDA(cuDeviceGet, &device, request.index()));
    worker::Gpu gpu;
    KC_RETURN_IF_ERROR(DescribeGpu(request.index(), gpu));
    pci_bus_id_ = gpu.pci_bus_id();
    // Schedulers change the mode from one job to the next.
    int mode = 0;
    KC_RETURN_IF_ERROR(
        KC_CUDA(cuDeviceGetAttribute, &mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device));
    if (mode != CU_COMPUTEMODE_DEFAULT && !request.may_exclude_others()) {
      return absl::FailedPreconditionError(Restriction(mode));
    }
    KC_RETURN_IF_ERROR(KC_CUDA(cuDevicePrimaryCtxRetain, &context, device));
    KC_RETURN_IF_ERROR(KC_CUDA(cuCtxSetCurrent, context));
    // The threads' stacks are half of a context's memory. The driver adds what a kernel needs.
    KC_RETURN_IF_ERROR(KC_CUDA(cuCtxSetLimit, CU_LIMIT_STACK_SIZE, 0));
    CUstream stream;
    KC_RETURN_IF_ERROR(KC_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    timer_.emplace(stream);
    return CublasStatus(KC_CUBLAS(cublasLtCreate)(&cublas_));
  }

  absl::Status Prepare(const worker::Prepare& request) {
    Release();
    if (!timer_) return absl::FailedPreconditionError("no GPU is open");
    const bool yields = request.memory() == worker::Prepare::WHILE_IDLE;
    if (yields) {
      if (FindNeighbors(pci_bus_id_, /*is_open=*/true).present) {
        return absl::ResourceExhaustedError("another process uses the GPU");
      }
      size_t free, total;
      KC_RETURN_IF_ERROR(KC_CUDA(cuMemGetInfo, &free, &total));
      watch_ = YieldToNeighbors(pci_bus_id_, free / 2);
    }
    KC_ASSIGN_OR_RETURN(bench_, Bench::Create(request, cublas_, *timer_));
    if (yields) watch_ = YieldToNeighbors(pci_bus_id_, bench_->size());
    return absl::OkStatus();
  }

  void Release() {
    bench_.reset();
    watch_ = {};
  }

  std::string pci_bus_id_;
  std::optional<Timer> timer_;
  cublasLtHandle_t cublas_ = nullptr;
  std::unique_ptr<Bench> bench_;
  std::jthread watch_;
};

}  // namespace
}  // namespace kerncache::tuner

int main() {
  kerncache::tuner::Worker worker;
  kerncache::tuner::ServeDaemon(
      [&](const auto& request, auto& response) { return worker.Handle(request, response); });
}
