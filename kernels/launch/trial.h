#ifndef KERNCACHE_KERNELS_LAUNCH_TRIAL_H_
#define KERNCACHE_KERNELS_LAUNCH_TRIAL_H_

#include <functional>
#include <optional>
#include <vector>

#include "driver.h"

namespace kerncache::launch {

// Benchmarks a plan against PyTorch's kernel on the job's own operands, and never waits for the
// GPU. Not thread-safe.
class Trial {
 public:
  // Queues both a few times on `stream`, which must not be capturing. They return status codes.
  int Queue(void* stream, const std::function<int()>& ours, const std::function<int()>& theirs);

  // Returns whether ours was faster, or nothing while the GPU is not done.
  std::optional<bool> Judge() const;

 private:
  int Record(void* stream);

  // One before the first timed call, and one after each.
  std::vector<Event> events_;
};

}  // namespace kerncache::launch

#endif  // KERNCACHE_KERNELS_LAUNCH_TRIAL_H_
