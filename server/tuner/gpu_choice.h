#ifndef KERNCACHE_SERVER_TUNER_GPU_CHOICE_H_
#define KERNCACHE_SERVER_TUNER_GPU_CHOICE_H_

#include <optional>
#include <vector>

namespace kerncache::tuner {

// The daemon's setting `gpus`.
struct GpuChoice {
  std::optional<std::vector<int>> indices;  // Nothing for all.
  bool follows_callers = false;             // Of all, each job runs on one that its caller may use.
};

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_GPU_CHOICE_H_
