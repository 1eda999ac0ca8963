#include "kernels/tensor_map.h"

#include <bit>

#include "kernels/ranges.h"

namespace kerncache {
namespace {

// Values of the driver's CUtensorMap enums, which are part of its binary interface.
constexpr int kPromoteTo128Bytes = 2;
int SwizzleOf(int bytes) { return std::countr_zero<unsigned>(bytes / 16); }

}  // namespace

v1::Plan::TensorMap TiledMap(const Operand& matrix, int outer, int inner) {
  const int element_size = matrix.type->size;
  v1::Plan::TensorMap map;
  map.set_data_type(matrix.type->tensor_map_type);
  for (const int64_t size : {matrix.inner, matrix.outer, matrix.batches}) map.add_sizes(size);
  map.add_strides(matrix.outer_stride * element_size);
  map.add_strides(matrix.batches > 1 ? matrix.matrix_stride * element_size : map.strides(0));
  for (const int size : {inner, outer, 1}) map.add_box(size);
  map.set_swizzle(SwizzleOf(inner * element_size));
  map.set_l2_promotion(kPromoteTo128Bytes);
  if (matrix.open) *map.mutable_open_size() = ToProto(kOpenSize);
  return map;
}

v1::Plan::TensorMap Im2colMap(const Operand& images, const cuda::ConvGeometry& conv, int pixels) {
  v1::Plan::TensorMap map = TiledMap(images, pixels, 64);
  map.mutable_box()->RemoveLast();
  map.clear_sizes();
  for (const int size : {conv.channels, conv.width, conv.height}) map.add_sizes(size);
  map.add_sizes(images.batches);
  map.set_strides(1, map.strides(0) * conv.width);
  map.add_strides(map.strides(1) * conv.height);

  v1::Plan::TensorMap::Im2col& im2col = *map.mutable_im2col();
  im2col.add_lower_corner(-conv.padding_x);
  im2col.add_lower_corner(-conv.padding_y);
  im2col.add_upper_corner(conv.padding_x - (conv.filter_width - 1) * conv.dilation_x);
  im2col.add_upper_corner(conv.padding_y - (conv.filter_height - 1) * conv.dilation_y);
  for (const int stride : {1, conv.stride_x, conv.stride_y, 1}) im2col.add_element_strides(stride);
  return map;
}

}  // namespace kerncache
