#ifndef KERNCACHE_SERVER_CACHE_REPLICATION_KEYED_WORKER_POOL_H_
#define KERNCACHE_SERVER_CACHE_REPLICATION_KEYED_WORKER_POOL_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace kerncache::cache {

// A thread pool that runs a step function for each scheduled key, never twice at once for one key.
// Thread-safe. The destructor waits for the steps that are running, and drops the rest.
class KeyedWorkerPool {
 public:
  // Returns how long to wait before the key's next step, or nothing if the key is done.
  using Next = std::optional<absl::Duration>;
  using Step = std::function<Next(const std::string& key)>;

  KeyedWorkerPool(int threads, Step step);
  ~KeyedWorkerPool();

  // Makes sure that a step begins after this call.
  void Schedule(const std::string& key);

  // Moves a key that is waiting for a thread to the front.
  void Prioritize(const std::string& key);

  // Like Schedule, unless the key is being worked on already.
  void Start(const std::string& key);

  // Returns whether the key is done, or was in time.
  bool Await(const std::string& key, absl::Duration timeout);

  bool Has(const std::string& key) const;
  size_t size() const;
  size_t memory() const;  // The bytes that the queued keys take.

 private:
  struct Task {
    absl::Time due = absl::InfiniteFuture();
    bool running = false;
    std::shared_ptr<absl::Notification> done;  // Null until someone waits.
  };

  void ScheduleLocked(const std::string& key, absl::Time due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Work();

  const Step step_;
  mutable absl::Mutex mu_;
  absl::CondVar changed_;
  std::map<std::string, Task, std::less<>> tasks_ ABSL_GUARDED_BY(mu_);
  // Those not running, by the steady clock. The views are of the keys above.
  std::set<std::pair<absl::Time, std::string_view>> queue_ ABSL_GUARDED_BY(mu_);
  size_t key_bytes_ ABSL_GUARDED_BY(mu_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace kerncache::cache

#endif  // KERNCACHE_SERVER_CACHE_REPLICATION_KEYED_WORKER_POOL_H_
