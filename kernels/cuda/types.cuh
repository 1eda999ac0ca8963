// The kernels' numbers. The host defines ELEMENT for the operands, and OUTPUT_ELEMENT.

#pragma once

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using u8 = unsigned char;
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
struct E4m3 {
  u8 bits;
};
struct E5m2 {
  u8 bits;
};

using Element = ELEMENT;
using OutputElement = OUTPUT_ELEMENT;  // Of the bias too.

constexpr int kElementSize = sizeof(Element);
constexpr int kVector = 16 / kElementSize;  // Elements in the widest load or store.

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
