// Every problem, seen as the product that the kernels compute.

#ifndef KERNCACHE_KERNELS_GEMM_H_
#define KERNCACHE_KERNELS_GEMM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kerncache/v1/tuner.pb.h"
#include "kernels/cuda/arguments.h"
#include "kernels/data_type.h"

namespace kerncache {

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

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
  const DataType* type;
  int64_t size;
  int alignment;
};

// The sizes that one plan must serve along the dimension that it leaves open.
struct Range {
  enum Dimension { kM, kK };

  Dimension dimension;
  int64_t least, most;
};

// OUTPUT[batch, m, n] = A[m, k] x transpose(B[n, k]).
struct Gemm {
  // Returns INVALID_ARGUMENT for a problem that is malformed or past a limit.
  static absl::StatusOr<Gemm> From(const v1::Problem& problem);

  // Returns the one product of the range that has this size.
  Gemm At(int64_t size) const;

  // Every input that is not empty, and then the output.
  std::vector<Buffer> buffers() const;

  int64_t outputs() const { return batch * m * n; }
  int64_t output_bytes() const { return outputs() * output_type->size; }
  double operations() const { return 2.0 * batch * m * n * k * summed_batches; }

  bool open(Range::Dimension dimension) const { return range && range->dimension == dimension; }

  // Whether there is nothing to multiply, and so nothing to choose.
  bool trivial() const { return operations() == 0; }

  // Equal for requests that mean the same: defaults are filled in, and what cannot matter is 0.
  v1::Problem problem;

  int64_t m = 0, n = 0, k = 0;
  int64_t batch = 1;
  int64_t summed_batches = 1;  // The images of a weight gradient, which has one output for all.
  Operand a, b;
  std::optional<cuda::ConvGeometry> conv;  // Set if B is the im2col matrix of some images.

  std::optional<Range> range;  // If set, all else describes its greatest product.

  const DataType* output_type = nullptr;  // Of the bias too.
  bool bias = false;
  v1::Matmul::Activation activation = v1::Matmul::NONE;
};

}  // namespace kerncache

#endif  // KERNCACHE_KERNELS_GEMM_H_
