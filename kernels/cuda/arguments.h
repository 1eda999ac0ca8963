// The kernels' parameters: what all families share, and those of the helper kernels. Both NVRTC and
// the host's compiler read this file, so it includes nothing. Sizes and strides count elements.
// Structs that travel in plans have no padding.

#ifndef KERNCACHE_KERNELS_CUDA_ARGUMENTS_H_
#define KERNCACHE_KERNELS_CUDA_ARGUMENTS_H_

namespace kerncache::cuda {

using Address = unsigned long long;

struct alignas(64) TensorMap {
  char opaque[128];
};

// A batch of matrices whose inner dimension is dense, and starts at multiples of 16 bytes.
struct Matrix {
  Address data;
  long long outer_stride;  // The leading dimension.
  long long batch_stride;
};

// Rows of results, as [split][batch][m][row_stride].
struct Output {
  Address data;
  Address bias;
  int m, n, batch;
  int row_stride;
};

// How a GEMM is cut into work tiles: one for each output tile, split and batch. Here m and n are
// the kernel's own, which are swapped if the operands are.
struct Schedule {
  int m, n, k;
  int tiles_m, tiles_n;  // A multicast cluster counts as one tile.
  int group_m;           // Tiles are visited in groups this high, which share B in L2.
  int splits;
  int work_tiles;
  // A tile's main loop takes `steps` of BLOCK_K. It goes on to the operands' next batch after every
  // `steps_per_batch`, which is how a weight gradient sums over images.
  int steps;
  int steps_per_batch;
};

// For implicit GEMM, which reads a convolution's input as its im2col matrix: a row for each weight
// of a filter, and a column for each pixel of the output.
struct ConvGeometry {
  int channels, height, width;
  int filter_height, filter_width;
  int output_width;
  int stride_y, stride_x;
  int padding_y, padding_x;
  int dilation_y, dilation_x;
  int channels_last;
  int unused;
};

// A batch of matrices with any strides and alignment.
struct Strided {
  Address data;
  long long outer_stride, inner_stride, batch_stride;
};

struct Copy {
  Strided source;
  Matrix target;
  int outer, inner, batch;
  int span;  // How many threads take 16 bytes each from one row, before others take the next.
  int blocks;
  int unused;
};

struct PackArguments {
  Copy copies[2];  // The grid has the blocks of the first, and then those of the second.
};

struct ReduceArguments {
  Output partials;
  Output output;
  int splits;
  int lanes;  // How many threads share the splits of one result. A power of 2.
  // The partials' columns are [filter taps][channels], and the output's the other way round.
  int taps, channels;
};

inline constexpr int kPackThreads = 256;
inline constexpr int kReduceThreads = 256;

// The side of the blocks that share a scale.
inline constexpr int kScaleBlock = 128;

// Adds a * transpose(b), over k from `first_k` on, to `reference`.
struct ReferenceArguments {
  Strided a, b;
  Strided a_scales, b_scales;  // Floats, if there are any.
  int b_rows_per_scale;
  ConvGeometry conv;  // Replaces b's first two strides, unless it has no channels.
  Address reference;  // Floats, as [batch][m][n].
  int m, n, first_k, k, batch;
  int summed_batches;
  int slices;  // How many blocks split one tile's k.
};

inline constexpr int kReferenceTile = 64;

// For the kernels that visit each element of `values` once.
struct ElementArguments {
  Address values;
  long long count;
  Address reference, bias;
  Address flag;  // One unsigned, which a kernel sets if it finds what it looks for.
  int n;
  unsigned seed;
  float scale;
  float tolerance;
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_CUDA_ARGUMENTS_H_
