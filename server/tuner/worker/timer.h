#ifndef KERNCACHE_SERVER_TUNER_WORKER_TIMER_H_
#define KERNCACHE_SERVER_TUNER_WORKER_TIMER_H_

#include <cuda.h>

#include <array>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace kerncache::tuner {

// Times the work on one stream, and keeps count of it, since other processes may be waiting for the
// GPU meanwhile. The driver gives each process turns of a few milliseconds. Not thread-safe.
class Timer {
 public:
  explicit Timer(CUstream stream) : stream_(stream) {}

  CUstream stream() const { return stream_; }

  // Has `queue` add each of `count` pieces of work, waits for all, and returns their microseconds.
  absl::StatusOr<std::vector<double>> Time(size_t count,
                                           absl::FunctionRef<absl::Status(size_t)> queue);
  absl::Status Run(absl::FunctionRef<absl::Status()> queue);

  // Takes the microseconds after which a watching kernel lost the GPU, or 0 if it never did.
  void NoteTurn(double microseconds);

  // The longest of the last few turns: a job that pauses for a moment is still there.
  double turn() const;
  bool shared() const { return turn() > 0; }

  // Returns the microseconds used while the GPU was shared, since the last call.
  double TakeUsage();

 private:
  const CUstream stream_;
  std::array<double, 3> turns_ = {};
  double usage_ = 0;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_WORKER_TIMER_H_
