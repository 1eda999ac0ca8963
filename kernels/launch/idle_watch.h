#ifndef KERNCACHE_KERNELS_LAUNCH_IDLE_WATCH_H_
#define KERNCACHE_KERNELS_LAUNCH_IDLE_WATCH_H_

#include <chrono>
#include <thread>

namespace kerncache::launch {

// Finds the moments at which one GPU can load a module without a wait. The driver otherwise waits
// for every kernel of the context, which can be a receive that waits for this very process, and
// holds up the launches of all threads meanwhile. Not thread-safe.
class IdleWatch {
 public:
  // To be called for each GEMM outside of a backward pass.
  void NoteThread();

  // Whether the current context has no work left, or has none within a moment.
  bool IsIdle(void* stream);

 private:
  using Clock = std::chrono::steady_clock;

  std::thread::id thread_;
  Clock::time_point shared_until_, next_look_;
};

}  // namespace kerncache::launch

#endif  // KERNCACHE_KERNELS_LAUNCH_IDLE_WATCH_H_
