#include "server/cache/replication/keyed_worker_pool.h"

#include "common/time.h"

namespace kerncache::cache {

KeyedWorkerPool::KeyedWorkerPool(int threads, Step step) : step_(std::move(step)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
}

KeyedWorkerPool::~KeyedWorkerPool() {
  const absl::MutexLock lock(&mu_);
  stopping_ = true;
  changed_.SignalAll();
}

void KeyedWorkerPool::Schedule(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  ScheduleLocked(key, SteadyNow());
}

void KeyedWorkerPool::Prioritize(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  const auto task = tasks_.find(key);
  if (task != tasks_.end() && !task->second.running) ScheduleLocked(key, absl::InfinitePast());
}

void KeyedWorkerPool::ScheduleLocked(const std::string& key, absl::Time due) {
  const auto [found, is_new] = tasks_.try_emplace(key);
  if (is_new) key_bytes_ += key.size();
  Task& task = found->second;
  queue_.erase({task.due, key});
  task.due = std::min(task.due, due);
  if (task.running) return;
  queue_.emplace(task.due, found->first);
  changed_.Signal();
}

void KeyedWorkerPool::Start(const std::string& key) {
  const absl::MutexLock lock(&mu_);
  if (!tasks_.contains(key)) ScheduleLocked(key, SteadyNow());
}

bool KeyedWorkerPool::Await(const std::string& key, absl::Duration timeout) {
  std::shared_ptr<absl::Notification> done;
  {
    const absl::MutexLock lock(&mu_);
    const auto found = tasks_.find(key);
    if (found == tasks_.end()) return true;
    if (found->second.done == nullptr) found->second.done = std::make_shared<absl::Notification>();
    done = found->second.done;
  }
  return done->WaitForNotificationWithTimeout(timeout);
}

bool KeyedWorkerPool::Has(const std::string& key) const {
  const absl::MutexLock lock(&mu_);
  return tasks_.contains(key);
}

size_t KeyedWorkerPool::size() const {
  const absl::MutexLock lock(&mu_);
  return tasks_.size();
}

size_t KeyedWorkerPool::memory() const {
  constexpr size_t kOverhead = 200;
  const absl::MutexLock lock(&mu_);
  return key_bytes_ + kOverhead * tasks_.size();
}

void KeyedWorkerPool::Work() {
  const absl::MutexLock lock(&mu_);
  while (!stopping_) {
    const absl::Time due = queue_.empty() ? absl::InfiniteFuture() : queue_.begin()->first;
    if (due > SteadyNow()) {
      changed_.WaitWithTimeout(&mu_, due - SteadyNow());
      continue;
    }
    const auto found = tasks_.find(queue_.extract(queue_.begin()).value().second);
    auto& [key, task] = *found;
    task.due = absl::InfiniteFuture();
    task.running = true;
    changed_.Signal();  // Wakes another thread to wait for the next due key.
    mu_.Unlock();
    const Next next = step_(key);
    mu_.Lock();
    task.running = false;
    const absl::Time again = next ? std::min(task.due, SteadyNow() + *next) : task.due;
    if (again != absl::InfiniteFuture()) {
      ScheduleLocked(key, again);
      continue;
    }
    if (task.done != nullptr) task.done->Notify();
    key_bytes_ -= key.size();
    tasks_.erase(found);
  }
}

}  // namespace kerncache::cache
