// The daemon's side of kerncache-gpu.

#ifndef KERNCACHE_SERVER_TUNER_GPU_H_
#define KERNCACHE_SERVER_TUNER_GPU_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/device.h"
#include "server/tuner/child_process.h"
#include "server/tuner/worker.pb.h"

namespace kerncache::tuner {

struct Machine {
  std::vector<worker::Gpu> gpus;  // Those that can run our kernels. Never empty.
  std::string nvrtc_version;
  std::string cublas_version;
};

// Asks the child programs what there is, or returns why nothing can be tuned. Takes no GPU memory.
absl::StatusOr<Machine> ProbeMachine();

// How long a failure to find or open a GPU stands before it is tried again.
inline constexpr absl::Duration kRetryTime = absl::Seconds(5);

Device DeviceOf(const worker::Gpu& gpu);

// Runs plans on one GPU, in a process that a bad plan may take down: the next call then starts
// another. Not thread-safe.
class Gpu {
 public:
  // With a `cublas_version`, Open() fails rather than use another. It takes a GPU that is in
  // exclusive-process mode only if `may_exclude_others`.
  explicit Gpu(worker::Gpu description, std::string cublas_version = "",
               bool may_exclude_others = true);

  const worker::Gpu& description() const { return description_; }

  // Starts the process, which takes a while, if it is not running. A failure is remembered for some
  // seconds, and so costs a queue of jobs no time.
  absl::Status Open();

  // What the last Open() returned, or else what the description says that the first would.
  const absl::Status& fault() const { return fault_; }

  // Ends the process, and so frees all of its GPU memory.
  void Close() { child_.Stop(); }

  // What other processes hold of the GPU. Takes none of its memory, and needs no Open().
  enum Neighbors { kNone, kSome, kNearlyFull };
  Neighbors Inspect();
  void StopInspecting() { inspector_.Stop(); }

  // For each later Prepare().
  worker::Prepare::Memory memory() const { return memory_; }
  void set_memory(worker::Prepare::Memory memory) { memory_ = memory; }

  // Sets the problem for the calls below, until Release().
  absl::Status Prepare(worker::Prepare problem);
  void Release();

  // Whether the problem, and the plans measured for it, are still in the process.
  bool prepared() const { return prepared_ && child_.running(); }

  // Returns the plan's microseconds, or how it failed.
  absl::StatusOr<double> Measure(worker::Measure plan, double expected_microseconds);

  absl::StatusOr<worker::Response> Benchmark(const worker::Race& benchmark,
                                             double expected_microseconds);

  // While other processes use the GPU, the microseconds of one of our time slices on it, and else
  // 0.
  double time_slice() const { return time_slice_; }

  // Whether the next call should wait, because the earlier ones have had our share of a shared GPU.
  bool is_throttled() const;

 private:
  void SetFault(const absl::Status& status);
  absl::StatusOr<worker::Response> Call(worker::Request request, absl::Duration timeout);

  const worker::Gpu description_;
  const bool may_exclude_others_;
  ChildProcess child_;
  ChildProcess inspector_{kGpuProgram};
  worker::Prepare::Memory memory_ = worker::Prepare::HALF_OF_FREE;
  absl::Status fault_;
  absl::Time retry_at_ = absl::InfinitePast();
  bool prepared_ = false;
  double time_slice_ = 0;
  absl::Time usage_paid_at_ = absl::InfinitePast();  // When our share of the GPU's time will have
                                                     // paid for all that we have used.
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_GPU_H_
