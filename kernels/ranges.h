// Plans that leave one size open. Each value that depends on it is given as a formula too.

#ifndef KERNCACHE_KERNELS_RANGES_H_
#define KERNCACHE_KERNELS_RANGES_H_

#include <cstddef>
#include <cstdint>

#include "kerncache/v1/tuner.pb.h"

namespace kerncache {

// As v1::Plan::Formula.
struct Formula {
  int64_t divisor = 1;
  int64_t multiplier = 1;
  int64_t addend = 0;
  int64_t limit = 0;
};

inline constexpr Formula kOpenSize = {};

v1::Plan::Formula ToProto(const Formula& formula);

void AddOpenWord(v1::Plan::Step& step, size_t argument_offset, const Formula& value);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_RANGES_H_
