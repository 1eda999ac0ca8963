#include "server/cache/turns.h"

#include <sched.h>

#include <algorithm>

namespace kerncache::cache {

Turns::Turn::Turn(Turns* turns, const std::string& user) : turns_(*turns) {
  absl::Notification granted;
  {
    const absl::MutexLock lock(&turns_.mu_);
    line_ = &turns_.lines_[user];
    if (line_->working < turns_.per_user_) {
      ++line_->working;
      return;
    }
    line_->waiting.push_back(&granted);
  }
  granted.WaitForNotification();
}

Turns::Turn::~Turn() {
  const absl::MutexLock lock(&turns_.mu_);
  if (line_->waiting.empty()) {
    --line_->working;
    return;
  }
  line_->waiting.front()->Notify();
  line_->waiting.pop_front();
}

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? std::max(CPU_COUNT(&cores), 1) : 1;
}

}  // namespace kerncache::cache
