// Recipes for TMA's tensor maps, which the client encodes once it knows the addresses.

#ifndef KERNCACHE_KERNELS_TENSOR_MAP_H_
#define KERNCACHE_KERNELS_TENSOR_MAP_H_

#include "kerncache/v1/tuner.pb.h"
#include "kernels/gemm.h"

namespace kerncache {

// For copying boxes of `outer` by `inner`, with a swizzle as wide as they are.
v1::Plan::TensorMap TiledMap(const Operand& matrix, int outer, int inner);

// For copying 64 channels of NHWC images, as `pixels` successive output pixels read them.
v1::Plan::TensorMap Im2colMap(const Operand& images, const cuda::ConvGeometry& conv, int pixels);

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_TENSOR_MAP_H_
