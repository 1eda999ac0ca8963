#ifndef KERNCACHE_SERVER_TUNER_WORKER_TIMER_H_
#define KERNCACHE_SERVER_TUNER_WORKER_TIMER_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kerncache::tuner {

// Times the work on one stream, and adds up the time used, since other processes may be waiting for
// the GPU meanwhile. The driver gives each process time slices of a few milliseconds. Not
// thread-safe.
class Timer {
 public:
  explicit Timer(CUstream stream) : stream_(stream) {}

  CUstream stream() const { return stream_; }

  // Has `queue` add each of `count` pieces of work, waits for all, and returns their microseconds.
  absl::StatusOr<std::vector<double>> Time(size_t count,
                                           absl::FunctionRef<absl::Status(size_t)> queue);
  absl::Status Run(absl::FunctionRef<absl::Status()> queue);

  // Takes the microseconds after which a watching kernel lost the GPU, or 0 if it never did.
  void RecordTimeSlice(double microseconds);

  // The longest of the last few time slices: a job that pauses for a moment is still there.
  double time_slice() const;
  bool shared() const { return time_slice() > 0; }

  // Returns the microseconds used while the GPU was shared, since the last call.
  double TakeUsage();

 private:
  const CUstream stream_;
  std::array<double, 3> time_slices_ = {};
  double usage_ = 0;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_TIMER_H_
