// The daemon's side of kerncache-gpu.

#ifndef KERNCACHE_SERVER_TUNER_GPU_H_
#define KERNCACHE_SERVER_TUNER_GPU_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"
#include "server/tuner/child.h"
#include "server/tuner/worker.pb.h"

namespace kerncache::tuner {

struct Machine {
  std::vector<worker::Gpu> gpus;  // Those that can run our kernels. Never empty.
  std::string nvrtc_version;
  std::string cublas_version;
};

// Asks the child programs what there is, or returns why nothing can be tuned. Takes no GPU memory.
absl::StatusOr<Machine> ProbeMachine();

Device DeviceOf(const worker::Gpu& gpu);

// Runs plans on one GPU, in a process that a bad plan may take down: the next call then starts
// another. Not thread-safe.
class Gpu {
 public:
  // With a `cublas_version`, Open() fails rather than use another.
  explicit Gpu(worker::Gpu description, std::string cublas_version = "")
      : description_(std::move(description)), child_(kGpuProgram, std::move(cublas_version)) {}

  const worker::Gpu& description() const { return description_; }

  // Starts the process, which takes a while, if it is not running.
  absl::Status Open();

  // Ends the process, and so frees all of its GPU memory.
  void Close() { child_.Stop(); }

  // Sets the problem for the calls below, until Release().
  absl::Status Prepare(worker::Prepare problem);
  void Release();

  // Whether the problem, and the plans measured for it, are still in the process.
  bool prepared() const { return prepared_ && child_.running(); }

  // Returns the plan's microseconds, or how it failed.
  absl::StatusOr<double> Measure(worker::Measure plan, double expected_microseconds);

  absl::StatusOr<worker::Response> Race(const worker::Race& race, double expected_microseconds);

  // While other processes use the GPU, the microseconds of one turn that we get on it, and else 0.
  double turn() const { return turn_; }

  // Whether the next call should wait, because the earlier ones have had our share of a shared GPU.
  bool must_rest() const;

 private:
  absl::StatusOr<worker::Response> Call(worker::Request request, absl::Duration timeout);

  const worker::Gpu description_;
  Child child_;
  bool prepared_ = false;
  double turn_ = 0;
  absl::Time repaid_at_ = absl::InfinitePast();  // When our share covers all that we have taken.
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_GPU_H_
