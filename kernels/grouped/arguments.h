// The grouped kernel's one parameter. Both NVRTC and the host's compiler read this file.

#ifndef KERNCACHE_KERNELS_GROUPED_ARGUMENTS_H_
#define KERNCACHE_KERNELS_GROUPED_ARGUMENTS_H_

#include "kernels/fp8/arguments.h"

namespace kerncache::cuda {

// Where a group ends. In shared memory, one of zeros precedes the first group's.
struct alignas(8) GroupEnd {
  int offset;
  int tiles;  // Along m, of this group and all before it.
};

struct GroupedArguments {
  Fp8Arguments dense;  // Its scales are unused for 16-bit operands.
  Address offsets;
  int groups;
  int table_offset;  // Of the GroupEnds.
  int unused[12];
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_GROUPED_ARGUMENTS_H_
