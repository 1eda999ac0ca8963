#ifndef KERNCACHE_SERVER_TUNER_WORKER_HARNESS_H_
#define KERNCACHE_SERVER_TUNER_WORKER_HARNESS_H_

#include <cuda.h>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/launcher.h"
#include "kernels/gemm.h"
#include "server/tuner/worker.pb.h"
#include "server/tuner/worker/timer.h"

namespace kerncache::tuner {

// Owns the GPU memory for one problem: random operands, the reference result and a workspace. It
// takes no more than the request allows. All work but Hold() goes to one stream. Not thread-safe.
class Harness {
 public:
  // Returns RESOURCE_EXHAUSTED if the problem does not fit even once.
  // `timer` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Harness>> Create(const Gemm& gemm,
                                                         const worker::Prepare& request,
                                                         int least_sets, Timer& timer);
  Harness(const Harness&) = delete;
  Harness& operator=(const Harness&) = delete;
  ~Harness();

  // Launches take turns with this many sets of buffers, so that L2 cannot keep them all.
  int sets() const { return sets_; }
  LaunchBuffers Buffers(int set) const;

  // What it has allocated, and how much more the request would allow.
  size_t size() const { return size_; }
  size_t spare() const { return spare_; }

  // Runs the plan on poisoned memory. Returns DATA_LOSS if it gives wrong numbers, or writes
  // outside of its buffers.
  absl::Status Check(const Launcher& launcher);

  // Applies the problem's activation or epilogue to the output, in a pass of its own.
  absl::Status ApplyEpilogue(const LaunchBuffers& buffers);

  // Checks for a few milliseconds whether another process gets time slices on the GPU, and tells
  // the timer.
  absl::Status DetectSharing();

  // Queues a kernel that only holds the GPU for this long.
  absl::Status Spin(int64_t nanoseconds);

  // Starts a kernel on another stream that holds some multiprocessors, as a collective would.
  absl::Status Hold(int multiprocessors);
  // Has it end after the work that is queued so far.
  absl::Status EndHold();

 private:
  Harness(const Gemm& gemm, Timer& timer) : gemm_(gemm), timer_(timer), stream_(timer.stream()) {}

  absl::Status Allocate(int least_sets, const worker::Prepare& request);
  absl::Status Randomize();
  absl::Status ComputeReference();
  absl::Status AddToReference(cuda::ReferenceArguments arguments);
  absl::Status Launch(const char* kernel, int64_t grid, int block, const void* arguments);
  absl::Status ForEachElement(const char* kernel, const cuda::ElementArguments& arguments);
  absl::Status ForEachEight(const char* kernel, const LaunchBuffers& buffers);
  absl::Status RunAndCompare(const Launcher& launcher);
  absl::Status CompareEpilogue();
  absl::StatusOr<unsigned> TakeFlag();
  absl::StatusOr<bool> IsPoisoned(CUdeviceptr guard);

  const Gemm gemm_;
  Timer& timer_;
  const CUstream stream_;
  CUmodule module_ = nullptr;
  CUdeviceptr memory_ = 0;
  size_t size_ = 0, spare_ = 0;
  CUstream hold_stream_ = nullptr;
  unsigned holds_ = 0;  // A hold ends when the word after `flag_` has its number.

  // Within `memory_`. Those of one set are followed by the same for the next.
  int sets_ = 1;
  size_t a_size_ = 0, b_size_ = 0, output_size_ = 0, epilogue_size_ = 0, workspace_size_ = 0;
  CUdeviceptr a_ = 0, b_ = 0, bias_ = 0, a_scales_ = 0, b_scales_ = 0, offsets_ = 0;
  CUdeviceptr epilogue_ = 0;  // All the buffers that an epilogue adds.
  CUdeviceptr output_ = 0, workspace_ = 0, reference_ = 0, reference_sums_ = 0, flag_ = 0;
  std::vector<int32_t> group_ends_;  // What `offsets_` has.
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_HARNESS_H_
