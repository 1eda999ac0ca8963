// What the dispatcher and Python exchange. structs.py declares the same layouts. Python owns every
// plan, and never frees one, since a CUDA graph may have captured its kernels.

#ifndef KERNCACHE_DISPATCH_INTERFACE_H_
#define KERNCACHE_DISPATCH_INTERFACE_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace kerncache {

// All that a plan assumes of its operands. signature.py names the fields.
using Signature = std::array<int64_t, 18>;

enum Operation { kMatmul, kConvWeightGrad, kScaled, kGroupsOfM, kGroupsOfK };

// Places in any signature but a convolution's. No GEMM leaves its first field open.
enum OpenField { kNoField = 0, kFieldM = 5, kFieldK = 7 };

// How often a signature has come up since Python last asked.
struct Usage {
  Signature signature;
  int64_t open_field;
  int64_t calls, served;
};

template <typename T>
struct List {
  const T* begin() const { return items; }
  const T* end() const { return items + count; }

  const T* items;
  size_t count;
};

// The rest are the messages in tuner.proto's Plan. Every value that can be open is a formula.

struct Formula {
  int64_t divisor, multiplier, addend, limit;
};

struct Word {
  uint64_t argument_offset;
  Formula value;
};

struct TensorMap {
  int32_t data_type, rank, swizzle, l2_promotion, is_im2col;
  std::array<int32_t, 3> lower_corner, upper_corner;
  std::array<uint32_t, 5> box, element_strides;
  std::array<uint64_t, 5> sizes, strides;
  Formula open_size, open_box;
};

struct Patch {
  uint64_t argument_offset, buffer, buffer_offset;
  const TensorMap* tensor_map;
};

struct Step {
  const char* cubin;  // Equal cubins have one address.
  const char* entry_point;
  Formula grid;
  uint32_t block, cluster, shared_memory, early_start;
  List<char> argument;
  List<Word> words;
  List<Patch> patches;
};

struct Plan {
  List<Step> steps;
  int64_t workspace_size;
  int64_t eager_only;  // It saves only the host's time, which a CUDA graph does not spend.
  int64_t on_trial;    // The daemon had no baseline for it, so it has yet to beat PyTorch.
};

}  // namespace kerncache

#endif  // KERNCACHE_DISPATCH_INTERFACE_H_
