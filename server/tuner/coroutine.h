#ifndef KERNCACHE_SERVER_TUNER_COROUTINE_H_
#define KERNCACHE_SERVER_TUNER_COROUTINE_H_

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"

namespace kerncache::tuner {

// A function that can pause at any depth of its calls, for which it has a thread. It runs only
// while its owner waits in Resume(), so the two may share what is not thread-safe.
class Coroutine {
 public:
  explicit Coroutine(std::function<void(Coroutine&)> body)
      : thread_([this, body = std::move(body)] {
          mutex_.LockWhen(absl::Condition(&running_));
          mutex_.Unlock();
          body(*this);
          const absl::MutexLock lock(&mutex_);
          running_ = false;
          returned_ = true;
        }) {}

  // Runs what is left of the function.
  ~Coroutine() {
    while (Resume()) continue;
  }

  // Runs the function until it pauses, or until it returns, which makes this false.
  bool Resume() {
    const absl::MutexLock lock(&mutex_);
    running_ = !returned_;
    mutex_.Await(absl::Condition(
        +[](bool* running) { return !*running; }, &running_));
    return !returned_;
  }

  // For the function itself.
  void Pause() {
    const absl::MutexLock lock(&mutex_);
    running_ = false;
    mutex_.Await(absl::Condition(&running_));
  }

 private:
  absl::Mutex mutex_;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  bool returned_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_COROUTINE_H_
