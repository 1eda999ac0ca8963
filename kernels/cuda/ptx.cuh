// Names for the PTX instructions that all families use. tests/emulator has host versions of this
// file and of sm90.cuh, so code that it is to run must have no other assembly.

#pragma once

#include "kernels/cuda/types.cuh"

INLINE float ToFloat(Fp16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

// Rounds two floats to 16-bit elements.
template <class T = OutputElement>
INLINE u32 PackPair(float low, float high) {
  u32 pair;
  if constexpr (kSame<T, Fp16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// With programmatic dependent launch (PDL), a kernel may start while the one before it still runs.
// This waits for that one, so it must come before the first use of global memory, and then lets the
// next one start.
INLINE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns the counter's old value. After `last` comes 0. It has no branch, at whose end the warp
// would wait for the answer.
INLINE u32 IncrementIf(bool condition, u32* counter, u32 last) {
  u32 old = 0;
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0;\n"
      "@p atom.global.inc.u32 %0, [%2], %3; }"
      : "+r"(old)
      : "r"(u32{condition}), "l"(__cvta_generic_to_global(counter)), "r"(last)
      : "memory");
  return old;
}

// Has L2 fetch the 128 bytes around an address.
INLINE void PrefetchLine(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Shared memory is addressed by 32-bit offsets throughout.
INLINE u32 SharedMemory() {
  extern __shared__ __align__(1024) char memory[];
  return static_cast<u32>(__cvta_generic_to_shared(memory));
}

INLINE void Sleep(u32 nanoseconds) { asm volatile("nanosleep.u32 %0;" ::"r"(nanoseconds)); }

INLINE u64 Nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}
