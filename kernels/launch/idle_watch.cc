#include "idle_watch.h"

#include <memory>
#include <utility>

#include "driver.h"

namespace kerncache::launch {
namespace {

// Enough for the small kernels before a step's first GEMM.
constexpr std::chrono::microseconds kLongestLook(300);
constexpr std::chrono::milliseconds kBetweenLooks(50);
// For this long after its last GEMM, another thread may be capturing a graph.
constexpr std::chrono::seconds kThreadMemory(10);

}  // namespace

void IdleWatch::NoteThread() {
  const std::thread::id before = std::exchange(thread_, std::this_thread::get_id());
  if (before != thread_ && before != std::thread::id()) {
    shared_until_ = Clock::now() + kThreadMemory;
  }
}

bool IdleWatch::IsIdle(void* stream) {
  const Clock::time_point start = Clock::now();
  if (start < next_look_ || CaptureOf(stream).active) return false;
  const RelaxedCaptureMode relaxed;
  const Event event = NewEvent();
  void* context = nullptr;
  Cuda().get_context(&context);
  // An event for the whole context needs CUDA 12.5, and ruins any capture that is under way.
  int code = Cuda().record_context_event.exists() && start >= shared_until_
                 ? Cuda().record_context_event(context, event.get())
                 : Cuda().record_event(event.get(), stream);
  if (code == 0) {
    do {
      code = Cuda().query_event(event.get());
    } while (code == kUnavailable && Clock::now() - start < kLongestLook);
  }
  if (code != 0) next_look_ = start + kBetweenLooks;
  return code == 0;
}

}  // namespace kerncache::launch
