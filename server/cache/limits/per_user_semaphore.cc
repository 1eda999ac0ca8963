#include "server/cache/limits/per_user_semaphore.h"

#include <sched.h>

#include <algorithm>

namespace kerncache::cache {

PerUserSemaphore::Slot::Slot(PerUserSemaphore* semaphore, const std::string& user)
    : semaphore_(*semaphore) {
  absl::Notification granted;
  {
    const absl::MutexLock lock(&semaphore_.mu_);
    queue_ = &semaphore_.queues_[user];
    if (queue_->working < semaphore_.per_user_) {
      ++queue_->working;
      return;
    }
    queue_->waiting.push_back(&granted);
  }
  granted.WaitForNotification();
}

PerUserSemaphore::Slot::~Slot() {
  const absl::MutexLock lock(&semaphore_.mu_);
  if (queue_->waiting.empty()) {
    --queue_->working;
    return;
  }
  queue_->waiting.front()->Notify();
  queue_->waiting.pop_front();
}

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? std::max(CPU_COUNT(&cores), 1) : 1;
}

}  // namespace kerncache::cache
