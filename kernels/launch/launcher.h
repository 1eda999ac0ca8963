// The one place where plans are launched.

#ifndef KERNCACHE_KERNELS_LAUNCH_LAUNCHER_H_
#define KERNCACHE_KERNELS_LAUNCH_LAUNCHER_H_

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "interface.h"
#include "plan.h"

namespace kerncache::launch {
class Kernel;
}

// Uses the current context, and returns status codes. Thread-safe.
struct KerncachePlan {
 public:
  explicit KerncachePlan(kerncache::launch::Plan plan) : plan_(std::move(plan)) {}

  uint64_t workspace_size() const;

  int Check(int64_t open_size, std::span<const KerncacheBuffer> buffers) const;
  int Load();
  // Takes an address for each buffer that the plan requires.
  int Launch(int64_t open_size, const void* const* addresses, void* stream);

 private:
  using Kernels = std::vector<std::shared_ptr<kerncache::launch::Kernel>>;  // One for each step.

  int Load(const Kernels*& kernels);

  const kerncache::launch::Plan plan_;
  std::mutex mutex_;
  std::map<uint64_t, Kernels> kernels_;  // By the context's id.
};

#endif  // KERNCACHE_KERNELS_LAUNCH_LAUNCHER_H_
