// Stands in for kernels/cuda/ptx.cuh.

#pragma once

#include "kernels/cuda/types.cuh"

INLINE float ToFloat(Fp16 x) { return __builtin_bit_cast(_Float16, x.bits); }

template <class T>
INLINE u32 Rounded16(float x) {
  if constexpr (kSame<T, Fp16>) return __builtin_bit_cast(u16, static_cast<_Float16>(x));
  const u32 bits = __builtin_bit_cast(u32, x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <class T = OutputElement>
INLINE u32 PackPair(float low, float high) {
  return Rounded16<T>(low) | Rounded16<T>(high) << 16;
}

INLINE void AwaitEarlierKernels() {}
INLINE u32 IncrementIf(bool condition, u32* counter, u32 last) {
  if (!condition) return 0;
  const u32 old = *counter;
  *counter = old >= last ? 0 : old + 1;
  return old;
}
INLINE void PrefetchLine(const void*) {}
INLINE u32 SharedMemory() { return emulator::kSharedStart; }

INLINE void Sleep(u32) {}

INLINE u64 Nanoseconds() {
  static u64 now = 0;
  return now += 1000;
}
