#include "kernels/scales.h"

#include <string_view>
#include <tuple>

#include "common/status.h"
#include "fmt/core.h"

namespace kerncache {
namespace {

using Fp8 = v1::Matmul::Fp8;

// The kernels count scales in 32 bits.
constexpr double kMaxScales = 1 << 30;

struct ScalesShape {
  int64_t batches, rows, k;
};

ScalesShape ShapeOfScales(const Gemm& gemm, Fp8::Scaling scaling, bool of_a) {
  const int64_t rows = of_a ? gemm.m : gemm.n;
  const int64_t batches = gemm.grouped(Range::kM) && !of_a ? gemm.groups->count : gemm.batch;
  if (scaling != Fp8::BLOCK) return {batches, scaling == Fp8::ROW ? rows : 1, 1};
  return {gemm.grouped(Range::kK) ? 1 : batches, of_a ? rows : CeilDiv(rows, cuda::kScaleBlock),
          CeilDiv(gemm.k, cuda::kScaleBlock)};
}

Scales WithStrides(const ScalesShape& shape, int64_t batch, int64_t row, int64_t k) {
  return {.row_stride = shape.rows > 1 ? row : 0,
          .k_stride = shape.k > 1 ? k : 0,
          .batch_stride = shape.batches > 1 ? batch : 0};
}

absl::Status ReadScalesOf(bool of_a, Fp8& fp8, Gemm& gemm) {
  const std::string_view name = of_a ? "A_SCALES" : "B_SCALES";
  const ScalesShape shape = ShapeOfScales(gemm, fp8.scaling(), of_a);
  // A's rows are the message's rows, and B's its columns.
  const Scales usual =
      WithStrides(shape, shape.rows * shape.k, of_a ? 1 : shape.k, of_a ? shape.rows : 1);
  const bool is_set = of_a ? fp8.has_a_scales() : fp8.has_b_scales();
  v1::Matmul::Operand& given = of_a ? *fp8.mutable_a_scales() : *fp8.mutable_b_scales();
  Scales scales = usual;
  if (is_set) {
    scales =
        WithStrides(shape, given.batch_stride(), of_a ? given.row_stride() : given.column_stride(),
                    of_a ? given.column_stride() : given.row_stride());
  }
  if (std::min({scales.batch_stride, scales.row_stride, scales.k_stride}) < 0) {
    return absl::InvalidArgumentError(fmt::format("{} has a negative stride", name));
  }
  const double span = 1 + (shape.batches - 1.0) * scales.batch_stride +
                      (shape.rows - 1.0) * scales.row_stride + (shape.k - 1.0) * scales.k_stride;
  if (span > kMaxScales) {
    return absl::InvalidArgumentError(fmt::format(
        "{} would have {:.0f} elements, and the limit is {:.0f}", name, span, kMaxScales));
  }

  // In a range, the usual stride between A's columns follows m, and a given one does not.
  const bool may_follow_m = of_a && gemm.open(Range::kM) && shape.k > 1;
  const auto strides = [](const Scales& s) {
    return std::tuple(s.batch_stride, s.row_stride, s.k_stride);
  };
  if (may_follow_m ? !is_set : strides(scales) == strides(usual)) {
    of_a ? fp8.clear_a_scales() : fp8.clear_b_scales();
  } else {
    given.Clear();
    given.set_batch_stride(scales.batch_stride);
    given.set_row_stride(of_a ? scales.row_stride : scales.k_stride);
    given.set_column_stride(of_a ? scales.k_stride : scales.row_stride);
  }
  scales.rows_per_scale = !of_a && fp8.scaling() == Fp8::BLOCK ? cuda::kScaleBlock : 1;
  scales.bytes = static_cast<int64_t>(span) * sizeof(float);
  scales.open = may_follow_m && !is_set;
  (of_a ? gemm.a : gemm.b).scales = scales;
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadFp8Types(v1::Matmul& matmul, Gemm& gemm) {
  if (!gemm.scaled()) {
    if (!matmul.has_fp8()) return absl::OkStatus();
    return absl::InvalidArgumentError("scales need the dtype E4M3 or E5M2");
  }
  Fp8& fp8 = *matmul.mutable_fp8();
  if (!fp8.b_dtype()) fp8.set_b_dtype(gemm.a.type->id);
  if (!fp8.output_dtype()) fp8.set_output_dtype(v1::Problem::BF16);
  gemm.b.type = FindDataType(fp8.b_dtype());
  gemm.output_type = FindDataType(fp8.output_dtype());
  if (gemm.b.type == nullptr || !gemm.b.type->is_fp8()) {
    return absl::InvalidArgumentError("B's dtype must be E4M3 or E5M2, as A's is");
  }
  if (gemm.output_type == nullptr || gemm.output_type->is_fp8()) {
    return absl::InvalidArgumentError("the output's dtype must be BF16, FP16 or FP32");
  }
  if (!Fp8::Scaling_IsValid(fp8.scaling())) {
    return absl::InvalidArgumentError("the scaling is not one that this daemon knows");
  }
  if (fp8.scaling() == Fp8::BLOCK) fp8.clear_fast_accumulation();
  return absl::OkStatus();
}

absl::Status ReadScales(Fp8& fp8, Gemm& gemm) {
  if (gemm.trivial()) {
    fp8.clear_a_scales();
    fp8.clear_b_scales();
    return absl::OkStatus();
  }
  KC_RETURN_IF_ERROR(ReadScalesOf(/*of_a=*/true, fp8, gemm));
  return ReadScalesOf(/*of_a=*/false, fp8, gemm);
}

}  // namespace kerncache
