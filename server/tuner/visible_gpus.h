#ifndef KERNCACHE_SERVER_TUNER_VISIBLE_GPUS_H_
#define KERNCACHE_SERVER_TUNER_VISIBLE_GPUS_H_

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/tuner/worker.pb.h"

namespace kerncache::tuner {

// Returns the indices of those `gpus` that a value of CUDA_VISIBLE_DEVICES names, by number or by
// the start of a UUID. Without a value, all are visible.
std::set<int> VisibleGpus(const std::vector<worker::Gpu>& gpus,
                          const std::optional<std::string>& names);

}  // namespace kerncache::tuner

#endif  // KERNCACHE_SERVER_TUNER_VISIBLE_GPUS_H_
