// Every problem, seen as the GEMM that the kernels compute.

#ifndef KERNCACHE_KERNELS_GEMM_H_
#define KERNCACHE_KERNELS_GEMM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/cuda/arguments.h"
#include "kernels/data_type.h"
#include "kernels/epilogue.h"

namespace kerncache {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// The floats that an FP8 operand is multiplied by. Strides count floats, and are 0 along a
// dimension that has only one.
struct Scales {
  int rows_per_scale = 1;
  int64_t row_stride = 0;
  int64_t k_stride = 0;  // From one block of k to the next.
  int64_t batch_stride = 0;
  int64_t bytes = 0;
  bool open = false;  // `k_stride` is the open size.
};

// A batch of matrices of `rows` by k. Strides count elements.
struct Operand {
  int64_t packed_bytes() const { return batches * outer * outer_stride * type->size; }

  const DataType* type = nullptr;
  int64_t rows = 0;
  int64_t batches = 0;  // 1 if all batches share one matrix.

  // As the caller has it.
  int64_t row_stride = 0;
  int64_t k_stride = 0;
  int64_t batch_stride = 0;
  bool misaligned = false;
  int64_t bytes = 0;  // From the first element to the last.
  Scales scales;

  // As the multiply kernel reads it, which is from a copy in the workspace if `packed`.
  bool packed = false;
  bool k_major = true;
  bool open = false;             // `outer` is the dimension that the plan leaves open.
  int64_t outer = 0, inner = 0;  // `rows` and k, or the reverse. The inner dimension is dense.
  int64_t outer_stride = 0;      // The leading dimension.
  int64_t matrix_stride = 0;
};

// Returns `operand` as it is read from a copy.
Operand Packed(Operand operand);

// Memory that the caller of a plan provides. Sizes are in bytes.
struct Buffer {
  v1::Plan::Buffer id;
  int64_t size;
  int alignment;
  int64_t growth = 0;  // With each step of the open size.
};

// For an epilogue's loads and stores, which are counted from 0.
inline v1::Plan::Buffer InputBuffer(int load) {
  return static_cast<v1::Plan::Buffer>(v1::Plan::INPUT_1 + load);
}
inline v1::Plan::Buffer OutputBuffer(int store) {
  return store == 0 ? v1::Plan::OUTPUT
                    : static_cast<v1::Plan::Buffer>(v1::Plan::OUTPUT_2 + store - 1);
}

// The sizes that one plan must serve along the dimension that it leaves open.
struct Range {
  enum Dimension { kM, kK };

  Dimension dimension;
  int64_t least, most;
};

// Parts of one dimension, whose ends only the GPU knows. Each part of m has a B of its own, and
// each part of k is a batch of the output.
struct Groups {
  Range::Dimension dimension;
  int count;
};

// OUTPUT[batch, m, n] = A[m, k] x transpose(B[n, k]).
struct Gemm {
  // Returns INVALID_ARGUMENT for a problem that is malformed or past a limit.
  static absl::StatusOr<Gemm> From(const v1::Problem& problem);

  // Returns the one GEMM of the range that has this size.
  Gemm At(int64_t size) const;

  // Every input that is not empty, and every output.
  std::vector<Buffer> buffers() const;
  // Those of them that an epilogue adds.
  std::vector<Buffer> epilogue_buffers() const;

  int64_t outputs() const { return batch * m * n; }
  int64_t output_bytes() const { return outputs() * output_type->size; }
  double operations() const { return 2.0 * (groups ? 1 : batch) * m * n * k * summed_batches; }

  bool open(Range::Dimension dimension) const { return range && range->dimension == dimension; }
  bool grouped(Range::Dimension dimension) const {
    return groups && groups->dimension == dimension;
  }

  // The sizes of an average group's GEMM, or else just m and k.
  int64_t typical_m() const { return grouped(Range::kM) ? CeilDiv(m, groups->count) : m; }
  int64_t typical_k() const { return grouped(Range::kK) ? CeilDiv(k, groups->count) : k; }

  // How many tiles of this height cover m. For groups of m, it is a guess.
  int64_t TilesAlongM(int64_t height) const;

  bool scaled() const { return a.type->is_fp8(); }
  const v1::Matmul::Fp8& fp8() const { return problem.matmul().fp8(); }
  bool block_scaled() const { return fp8().scaling() == v1::Matmul::Fp8::BLOCK; }

  // The error that rounding explains, in results whose spread is 1.
  float tolerance() const;

  // Whether there is nothing to multiply, and so nothing to choose.
  bool trivial() const { return operations() == 0; }

  // Equal for requests that mean the same: defaults are filled in, and what cannot matter is 0.
  v1::Problem problem;

  int64_t m = 0, n = 0, k = 0;
  int64_t batch = 1;
  int64_t summed_batches = 1;  // The images of a weight gradient, which has one output for all.
  Operand a, b;
  std::optional<cuda::ConvGeometry> conv;  // Set if B is the im2col matrix of some images.
  std::optional<Groups> groups;

  std::optional<Range> range;  // If set, all else describes its greatest GEMM.

  const DataType* output_type = nullptr;  // Of the bias too.
  bool bias = false;
  v1::Matmul::Activation activation = v1::Matmul::NONE;
  std::optional<Epilogue> epilogue;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_GEMM_H_
