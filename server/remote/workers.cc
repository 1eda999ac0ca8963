#include "server/remote/workers.h"

#include "absl/time/clock.h"

namespace kerncache::remote {

Workers::Workers(int threads, Step step) : step_(std::move(step)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

Workers::~Workers() {
  const absl::MutexLock lock(&mu_);
  stopping_ = true;
  changed_.SignalAll();
}

void Workers::Wake(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  WakeLocked(key, absl::Now());
}

void Workers::Hurry(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  const auto task = tasks_.find(key);
  if (task != tasks_.end() && !task->second.running) WakeLocked(key, absl::InfinitePast());
}

void Workers::WakeLocked(const std::string& key, absl::Time due) {
  Task& task = tasks_[key];
  queue_.erase({task.due, key});
  task.due = std::min(task.due, due);
  if (task.running) return;
  queue_.emplace(task.due, key);
  changed_.Signal();
}

bool Workers::Finish(const std::string& key, absl::Time deadline) {
  const absl::MutexLock lock(&mu_);
  if (!tasks_.contains(key)) WakeLocked(key, absl::Now());
  auto done = [&] {
    mu_.AssertHeld();
    return !tasks_.contains(key);
  };
  return mu_.AwaitWithDeadline(absl::Condition(&done), deadline);
}

bool Workers::Has(const std::string& key) const {
  const absl::MutexLock lock(&mu_);
  return tasks_.contains(key);
}

size_t Workers::size() const {
  const absl::MutexLock lock(&mu_);
  return tasks_.size();
}

void Workers::Work() {
  const absl::MutexLock lock(&mu_);
  while (!stopping_) {
    const absl::Time due = queue_.empty() ? absl::InfiniteFuture() : queue_.begin()->first;
    if (due > absl::Now()) {
      changed_.WaitWithDeadline(&mu_, due);
      continue;
    }
    const std::string key = queue_.extract(queue_.begin()).value().second;
    tasks_[key] = {.running = true};
    changed_.Signal();  // Another thread takes over the watch on the queue.
    mu_.Unlock();
    const Next next = step_(key);
    mu_.Lock();
    const absl::Time woken = tasks_.extract(key).mapped().due;
    const absl::Time again = next ? std::min(woken, absl::Now() + *next) : woken;
    if (again != absl::InfiniteFuture()) WakeLocked(key, again);
  }
}

}  // namespace kerncache::remote
