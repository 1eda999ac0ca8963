#ifndef KERNCACHE_TESTS_SUPPORT_CUBIN_MEMORY_H_
#define KERNCACHE_TESTS_SUPPORT_CUBIN_MEMORY_H_

#include <map>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "server/tuner/compiler.h"

namespace kerncache::tuner {

// Keeps a compiler's cubins where there is no daemon. Must outlive the NvrtcPool. Thread-safe.
class CubinMemory {
 public:
  CubinStorage storage() {
    return {.load = [this](const std::string& name) -> std::optional<std::string> {
              absl::MutexLock lock(&mutex_);
              const auto found = cubins_.find(name);
              return found == cubins_.end() ? std::nullopt : std::optional(found->second);
            },
            .save =
                [this](const std::string& name, const std::string& cubin) {
                  absl::MutexLock lock(&mutex_);
                  cubins_[name] = cubin;
                }};
  }

 private:
  absl::Mutex mutex_;
  std::map<std::string, std::string> cubins_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_TESTS_SUPPORT_CUBIN_MEMORY_H_
