#ifndef KERNCACHE_KERNELS_PRESETS_H_
#define KERNCACHE_KERNELS_PRESETS_H_

#include <string_view>
#include <vector>

#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

// Returns the configs of the preset "mma" or "conv2d-bwd", or null for any other name. They live
// as long as the program.
const std::vector<v1::Config>* Preset(std::string_view name);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_PRESETS_H_
