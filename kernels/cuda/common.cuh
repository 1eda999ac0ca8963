// What all kernels share. The host defines BIAS and ACTIVATION.

#pragma once

#include "kernels/cuda/arguments.h"
#include "kernels/cuda/ptx.cuh"

using namespace kerncache::cuda;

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

INLINE float2 UnpackPair(u32 pair) {
  const u16 low = pair, high = pair >> 16;
  if constexpr (kSame<OutputElement, Fp16>) return {ToFloat(Fp16{low}), ToFloat(Fp16{high})};
  return {ToFloat(Bf16{low}), ToFloat(Bf16{high})};
}

template <class T>
INLINE T FromFloat(float x) {
  if constexpr (kSame<T, float>) {
    return x;
  } else {
    return T{static_cast<u16>(PackPair<T>(x, 0))};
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

template <class T>
INLINE T& Shared(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

INLINE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
