// The one parameter of each kernel. Both NVRTC and the host's compiler read this file, so it
// includes nothing. Sizes and strides count elements. Structs that travel in plans have no padding.

#ifndef KERNCACHE_KERNELS_CUDA_ARGUMENTS_H_
#define KERNCACHE_KERNELS_CUDA_ARGUMENTS_H_

namespace kerncache::cuda {

using Address = unsigned long long;

struct alignas(64) TensorMap {
  char opaque[128];
};

// A batch of matrices whose lines, which are rows or columns, are dense and aligned to 16 bytes.
struct Matrix {
  Address data;
  long long line_stride;
  long long batch_stride;
};

// Rows of results, as [split][batch][m][row_stride].
struct Output {
  Address data;
  Address bias;
  int m, n, batch;
  int row_stride;
};

// How a product is cut into pieces of work: one for each tile, split and batch. Here m and n are
// the kernel's own, which are swapped if the operands are.
struct Schedule {
  int m, n, k;
  int tiles_m, tiles_n;  // A multicast cluster counts as one tile.
  int group_m;           // Tiles are visited in bands this high, which share B in L2.
  int splits;
  int pieces;
  // The sum for a tile takes `steps` of BLOCK_K. It goes on to the operands' next batch after every
  // `steps_per_batch`, which is how a weight gradient sums over images.
  int steps;
  int steps_per_batch;
};

// Presents a convolution's input as a matrix, with a row for each weight of a filter and a column
// for each pixel of the result.
struct Window {
  int channels, height, width;
  int filter_height, filter_width;
  int result_width;
  int stride_y, stride_x;
  int padding_y, padding_x;
  int dilation_y, dilation_x;
  int channels_last;
  int unused;
};

struct MmaArguments {
  Matrix a, b;
  Window window;
  Output output;
  Schedule schedule;
};

// These are arguments rather than definitions, so that one cubin serves many configs.
struct Pipeline {
  int stages;
  int store_slots;  // For each warp.
  int barrier_offset;
  int cluster_m, cluster_n, cluster_k;
  int load_bytes;  // What arrives in each stage.
};

// How the wgmma kernel loads an operand. TMA is slow to make up rows that lie out of bounds, so the
// last tile overlaps the one before it, and a lone tile is loaded only as far as it has rows.
struct Feed {
  int last_tile;  // The row at which it starts.
  int lines;      // In each box.
  int batched;    // 0 if all batches share one matrix.
  int streams;    // 1 if it is read once, and may leave L2 first.
};

struct WgmmaArguments {
  TensorMap a, b, c;
  Output output;
  Schedule schedule;
  Pipeline pipeline;
  Feed feed_a, feed_b;
  Window window;
  int unused;
};

// A batch of matrices with any strides and alignment.
struct Strided {
  Address data;
  long long line_stride, element_stride, batch_stride;
};

struct Copy {
  Strided source;
  Matrix target;
  int lines, length, batch;
  int stretch;  // How many threads take 16 bytes each from one line, before others take the next.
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
  // The partials' columns are [places][channels], and the output's the other way round.
  int places, channels;
};

inline constexpr int kPackThreads = 256;
inline constexpr int kReduceThreads = 256;

// Adds a * transpose(b) to `sums`.
struct ReferenceArguments {
  Strided a, b;
  Window window;  // Replaces b's first two strides, unless it has no channels.
  Address sums;   // Floats, as [batch][m][n].
  int m, n, k, batch;
  int summed_batches;
  int slices;  // How many blocks share the sum for one tile.
};

inline constexpr int kReferenceTile = 64;

// For the kernels that visit each element of `values` once.
struct ElementArguments {
  Address values;
  long long count;
  Address sums, bias;
  Address mistakes;  // One unsigned counter.
  int n;
  unsigned seed;
  float scale;
  float tolerance;
};

}  // namespace kerncache::cuda

#endif  // KERNCACHE_KERNELS_CUDA_ARGUMENTS_H_
