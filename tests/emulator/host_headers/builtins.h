// What NVRTC knows without any #include.

#pragma once

#include "tests/emulator/isa.h"

namespace emulator = kerncache::emulator;

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static  // Only kernels without clusters have any, and their blocks take turns.
#define __builtin_assume(condition)

struct Index {
  unsigned x;
};
#define threadIdx (Index{emulator::Here().thread})
#define blockIdx (Index{emulator::Here().block})
#define blockDim (Index{emulator::Here().block_size})
#define gridDim (Index{emulator::Here().grid_size})

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
  return a < b ? a : b;
}
template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
  return a > b ? a : b;
}

#define erff __builtin_erff
#define tanhf __builtin_tanhf
#define fabsf __builtin_fabsf
#define __expf __builtin_expf
inline float __fdividef(float a, float b) { return a / b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

inline void atomicAdd(float* target, float value) { *target += value; }
inline void atomicOr(unsigned* target, unsigned value) { *target |= value; }

inline void __syncwarp() { emulator::SyncWarp(); }
inline void __syncthreads() { emulator::ArriveAtNamedBarrier(0, blockDim.x, true); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  return __builtin_bit_cast(T, emulator::Shuffle(__builtin_bit_cast(unsigned, value), lane));
}
inline int __shfl_up_sync(unsigned, int value, int distance) {
  const int lane = threadIdx.x % 32;
  return emulator::Shuffle(value, lane < distance ? lane : lane - distance);
}

inline void* __cvta_shared_to_generic(unsigned address) {
  return emulator::SharedAt(emulator::Here().rank, address);
}
