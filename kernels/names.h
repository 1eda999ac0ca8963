// Problems and configs on one line, for people. Different ones read differently, so these also
// serve as names in the cache.

#ifndef KERNCACHE_KERNELS_NAMES_H_
#define KERNCACHE_KERNELS_NAMES_H_

#include <string>

#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

// "4096x4096x4096 bf16 nt +bias gelu". Strides are shown only for an operand that is not dense.
std::string ProblemName(const v1::Problem& problem);

// "wgmma 128x256x64 warps=8 stages=4 group=8 cluster=2x1". What is off or unset is left out.
std::string ConfigName(const v1::Config& config);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_NAMES_H_
