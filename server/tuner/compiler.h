#ifndef KERNCACHE_SERVER_TUNER_COMPILER_H_
#define KERNCACHE_SERVER_TUNER_COMPILER_H_

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/kernel.h"

namespace kerncache::tuner {

// Compiles kernels in parallel, each once. Its processes end when they have been idle for a while.
// Thread-safe.
class Compiler {
 public:
  using Cubin = std::shared_future<absl::StatusOr<std::string>>;

  // Where cubins are kept. Both are called from any thread.
  struct Storage {
    std::function<std::optional<std::string>(const std::string& name)> load;
    std::function<void(const std::string& name, const std::string& cubin)> save;
  };

  // With an `nvrtc_version`, compiles fail rather than use another.
  Compiler(Storage storage, int processes, std::string nvrtc_version = "");
  ~Compiler();  // Fails the compiles that have not begun, and waits for the others.

  // Returns the cubin if it is stored or on its way.
  std::optional<Cubin> Find(const Kernel& kernel) ABSL_LOCKS_EXCLUDED(mutex_);

  // Queues a compile, unless one is on its way.
  Cubin Compile(const Kernel& kernel) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Task {
    std::string name;
    Kernel kernel;
    std::promise<absl::StatusOr<std::string>> cubin;
  };

  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  bool ShouldWake() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return stopping_ || !queue_.empty();
  }

  const Storage storage_;
  const std::string nvrtc_version_;
  absl::Mutex mutex_;
  std::deque<Task> queue_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Cubin> pending_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_COMPILER_H_
