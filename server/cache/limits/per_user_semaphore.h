#ifndef KERNCACHE_SERVER_CACHE_LIMITS_PER_USER_SEMAPHORE_H_
#define KERNCACHE_SERVER_CACHE_LIMITS_PER_USER_SEMAPHORE_H_

#include <deque>
#include <memory>
#include <string>

#include "absl/container/node_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace kerncache::cache {

// A counting semaphore for each user. The kernel schedules threads, not users, so this limits how
// many of a user's threads do heavy work at once. Waiters are served in order. Thread-safe.
class PerUserSemaphore {
 private:
  struct Queue {
    int working = 0;
    std::deque<absl::Notification*> waiting;
  };

 public:
  // Lasts until it is destroyed. Its holder should wait neither for a client nor for memory.
  class Slot {
   public:
    Slot(PerUserSemaphore* semaphore, const std::string& user);
    Slot(const Slot&) = delete;
    ~Slot();

   private:
    PerUserSemaphore& semaphore_;
    Queue* queue_;
  };

  explicit PerUserSemaphore(int per_user) : per_user_(per_user) {}

  Slot Acquire(const std::string& user) { return {this, user}; }
  int per_user() const { return per_user_; }

 private:
  const int per_user_;
  absl::Mutex mu_;
  absl::node_hash_map<std::string, Queue> queues_ ABSL_GUARDED_BY(mu_);
};

// How many cores this process may run on.
int UsableCores();

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_LIMITS_PER_USER_SEMAPHORE_H_
