// What all kernels share. The host defines ELEMENT, BIAS and ACTIVATION.

#pragma once

#include "kernels/cuda/arguments.h"

using namespace kerncache::cuda;

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

struct Bf16 {
  u16 bits;
};
struct Fp16 {
  u16 bits;
};
using Element = ELEMENT;

constexpr int kElementSize = sizeof(Element);
constexpr int kVector = 16 / kElementSize;  // Elements in the widest load or store.

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;

template <class T>
INLINE constexpr T CeilDiv(T a, T b) {
  return (a + b - 1) / b;
}

template <class T>
INLINE T* As(Address address) {
  T* pointer = reinterpret_cast<T*>(address);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

INLINE float ToFloat(float x) { return x; }
INLINE float ToFloat(Bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
INLINE float ToFloat(Fp16 x) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

// Rounds two floats to 16-bit elements.
INLINE u32 PackPair(float low, float high) {
  u32 pair;
  if constexpr (kSame<Element, Fp16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

INLINE float2 UnpackPair(u32 pair) {
  const u16 low = pair, high = pair >> 16;
  if constexpr (kSame<Element, Fp16>) return {ToFloat(Fp16{low}), ToFloat(Fp16{high})};
  return {ToFloat(Bf16{low}), ToFloat(Bf16{high})};
}

template <class T>
INLINE T FromFloat(float x) {
  if constexpr (kSame<T, float>) {
    return x;
  } else {
    return T{static_cast<u16>(PackPair(x, 0))};
  }
}

// In the order of Matmul.Activation.
enum Activation { kNone, kRelu, kGelu, kGeluTanh, kSilu };

INLINE float TimesSigmoid(float x, float of) { return __fdividef(x, 1 + __expf(-of)); }

INLINE float Activate(float x) {
  if constexpr (ACTIVATION == kRelu) return x < 0 ? 0 : x;  // Keeps a NaN.
  if constexpr (ACTIVATION == kGelu) return 0.5f * x * (1 + erff(x * 0.70710678f));
  if constexpr (ACTIVATION == kGeluTanh) {
    return TimesSigmoid(x, 1.59576912f * x * (1 + 0.044715f * x * x));
  }
  if constexpr (ACTIVATION == kSilu) return TimesSigmoid(x, x);
  return x;
}

// A kernel may start while the one before it still runs. This waits for that one, so it must come
// before the first use of global memory, and then lets the next one start.
INLINE void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Shared memory is addressed by 32-bit offsets throughout.
INLINE u32 SharedMemory() {
  extern __shared__ __align__(1024) char memory[];
  return static_cast<u32>(__cvta_generic_to_shared(memory));
}

template <class T>
INLINE T& Shared(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

INLINE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
