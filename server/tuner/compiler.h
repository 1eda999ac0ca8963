#ifndef KERNCACHE_SERVER_TUNER_COMPILER_H_
#define KERNCACHE_SERVER_TUNER_COMPILER_H_

#include <deque>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/kernel.h"

namespace kerncache::tuner {

using Cubin = std::shared_future<absl::StatusOr<std::string>>;

// Where cubins are kept. Both are called from any thread, also after their Compiler has gone.
struct CubinStorage {
  std::function<std::optional<std::string>(const std::string& name)> load;
  std::function<void(const std::string& name, const std::string& cubin)> save;
};

// The NVRTC processes, which compile in parallel, and each kernel once. Their Compilers take turns.
// They end when they have been idle for a while. Thread-safe.
class NvrtcPool {
 public:
  // With an `nvrtc_version`, compiles fail rather than use another.
  explicit NvrtcPool(int processes, std::string nvrtc_version = "");
  ~NvrtcPool();  // Waits for the compiles that have begun.

 private:
  friend class Compiler;

  struct Task {
    const std::string name;
    const Kernel kernel;
    std::promise<absl::StatusOr<std::string>> promise;
    const Cubin cubin = promise.get_future();
    bool begun = false;
  };

  // A task is in the queue of each Compiler that needs it, so no Compiler waits behind another's
  // tasks.
  struct Queue {
    const CubinStorage storage;
    std::deque<std::shared_ptr<Task>> tasks;
  };

  void Work() ABSL_LOCKS_EXCLUDED(mutex_);
  bool ShouldWake() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const std::string nvrtc_version_;
  absl::Mutex mutex_;
  std::list<Queue> queues_ ABSL_GUARDED_BY(mutex_);  // The one that was served last is last.
  std::map<std::string, std::shared_ptr<Task>> pending_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

// One job's compiles. Thread-safe.
class Compiler {
 public:
  // The pool must outlive this, and this every wait for one of its cubins.
  Compiler(NvrtcPool* pool, CubinStorage storage);
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  ~Compiler();  // Withdraws the compiles that have not begun, and that nobody else needs.

  // Returns the cubin if it is stored or on its way.
  std::optional<Cubin> Find(const Kernel& kernel);

  // Queues a compile, unless one is on its way.
  Cubin Compile(const Kernel& kernel);

 private:
  NvrtcPool& pool_;
  std::list<NvrtcPool::Queue>::iterator queue_;
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_COMPILER_H_
