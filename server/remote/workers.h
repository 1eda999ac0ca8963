#ifndef KERNCACHE_SERVER_REMOTE_WORKERS_H_
#define KERNCACHE_SERVER_REMOTE_WORKERS_H_

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace kerncache::remote {

// Threads that work on keys, step by step, and never on one key twice at a time. Thread-safe.
// Destroying them waits for the steps that are running, and abandons the rest.
class Workers {
 public:
  // Returns how long to wait before the key's next step, or nothing if the key is done.
  using Next = std::optional<absl::Duration>;
  using Step = std::function<Next(const std::string& key)>;

  Workers(int threads, Step step);
  ~Workers();

  // Makes sure that a step begins after this call.
  void Wake(const std::string& key);

  // Moves a key that is waiting for a thread to the front.
  void Hurry(const std::string& key);

  // Starts on the key unless that has happened already, and returns whether it was done in time.
  bool Finish(const std::string& key, absl::Time deadline);

  bool Has(const std::string& key) const;
  size_t size() const;

 private:
  struct Task {
    absl::Time due = absl::InfiniteFuture();
    bool running = false;
  };

  void WakeLocked(const std::string& key, absl::Time due) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  void Work();

  const Step step_;
  mutable absl::Mutex mu_;
  absl::CondVar changed_;
  std::map<std::string, Task> tasks_ ABSL_GUARDED_BY(mu_);
  std::set<std::pair<absl::Time, std::string>> queue_ ABSL_GUARDED_BY(mu_);  // Those not running.
  bool stopping_ ABSL_GUARDED_BY(mu_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace kerncache::remote

#endif  // KERNCACHE_SERVER_REMOTE_WORKERS_H_
