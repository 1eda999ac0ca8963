// The ends of the groups, which each block works out for itself in shared memory.

#pragma once

#include "kernels/grouped/arguments.h"
#include "kernels/wgmma/scheduler.cuh"

// Combines each lane's value with those of all lanes before it.
template <class Combine>
INLINE int ScanWarp(int value, Combine combine) {
  UNROLL for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value = combine(earlier, value);
  }
  return value;
}

class GroupTable {
 public:
  INLINE explicit GroupTable(const GroupedArguments& args) : args_(args) {}

  // All threads of the block call this, and the table is whole after their next __syncthreads.
  // Whatever the offsets are, the ends never fall and stay within `size`.
  INLINE void Fill(int size, int tile) const {
    AwaitEarlierKernels();
#pragma unroll 1
    for (int i = threadIdx.x; i < groups(); i += THREADS) {
      Entry(i).offset = As<const int>(args_.offsets)[i];
    }
    __syncthreads();
    if (threadIdx.x >= 32) return;

    GroupEnd before = {};  // For the group that precedes the warp's.
    if (threadIdx.x == 0) Entry(-1) = before;
#pragma unroll 1
    for (int first = 0; first < groups(); first += 32) {
      const int i = first + threadIdx.x;
      const int given = min(max(i < groups() ? Entry(i).offset : 0, before.offset), size);
      const int end = ScanWarp(given, [](int a, int b) { return max(a, b); });
      const int previous = __shfl_up_sync(~0u, end, 1);
      const u32 length = end - (threadIdx.x == 0 ? before.offset : previous);
      const int tiles =
          before.tiles + ScanWarp(CeilDiv<u32>(length, tile), [](int a, int b) { return a + b; });
      if (i < groups()) Entry(i) = {end, tiles};
      before = {__shfl_sync(~0u, end, 31), __shfl_sync(~0u, tiles, 31)};
    }
  }

  INLINE int groups() const { return args_.groups; }
  INLINE GroupEnd Start(int group) const { return Entry(group - 1); }
  INLINE GroupEnd End(int group) const { return Entry(group); }

 private:
  INLINE GroupEnd& Entry(int group) const {
    return Shared<GroupEnd>(SharedMemory() + args_.table_offset + (group + 1) * sizeof(GroupEnd));
  }

  const GroupedArguments& args_;
};
