#include "kernels/gemm.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string_view>
#include <utility>

#include "common/status.h"
#include "fmt/core.h"
#include "kernels/scales.h"

namespace kerncache {
namespace {

constexpr int64_t kMaxSize = int64_t{1} << 30;
constexpr int64_t kMaxElements = int64_t{1} << 38;
constexpr int64_t kMaxImageSide = 8192;
constexpr int64_t kMaxGroups = 1024;

absl::Status CheckRange(std::string_view name, int64_t value, int64_t low, int64_t high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("{} is {}, and must be from {} to {}", name, value, low, high));
}

// Takes a double so that products of sizes cannot overflow.
absl::Status CheckCount(std::string_view name, double elements, int64_t limit = kMaxElements) {
  if (elements <= limit) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("{} would have {:.0f} elements, and the limit is {}", name, elements, limit));
}

// Decides how the multiply kernel gets to read `operand`. It needs a dense inner dimension that
// starts at multiples of 16 bytes, and can transpose only 16-bit elements.
void ChooseAccess(const Gemm& gemm, Operand& operand) {
  const int64_t vector = 16 / operand.type->size;
  const bool along_k = operand.k_stride == 1 || (gemm.k == 1 && operand.row_stride != 1);
  const bool along_rows = operand.row_stride == 1 && operand.type->size == 2;
  operand.k_major = along_k || !along_rows;

  operand.outer = operand.k_major ? operand.rows : gemm.k;
  operand.inner = operand.k_major ? gemm.k : operand.rows;
  const int64_t given_stride = operand.k_major ? operand.row_stride : operand.k_stride;
  operand.outer_stride = operand.outer == 1 ? RoundUp(operand.inner, vector) : given_stride;
  operand.matrix_stride = operand.batch_stride;
  if (!(along_k || along_rows) || operand.misaligned || operand.outer_stride < operand.inner ||
      operand.outer_stride % vector != 0 || operand.matrix_stride % vector != 0) {
    operand = Packed(operand);
  }
}

// Completes an operand of which the caller has set the type, the rows, the batches and the strides.
absl::StatusOr<Operand> MakeOperand(std::string_view name, const Gemm& gemm, Operand operand) {
  const int64_t batches = operand.batches;
  for (const int64_t stride : {operand.row_stride, operand.k_stride, operand.batch_stride}) {
    if (stride < 0)
      return absl::InvalidArgumentError(fmt::format("{} has a negative stride", name));
  }
  if (gemm.trivial()) return Operand{.type = operand.type, .rows = operand.rows};
  if (operand.rows == 1) operand.row_stride = 0;
  if (gemm.k == 1) operand.k_stride = 0;
  if (batches == 1) operand.batch_stride = 0;
  operand.batches = operand.batch_stride == 0 ? 1 : batches;

  const double span = 1 + (operand.rows - 1.0) * operand.row_stride +
                      (gemm.k - 1.0) * operand.k_stride + (batches - 1.0) * operand.batch_stride;
  KC_RETURN_IF_ERROR(
      CheckCount(name, std::max(span, 1.0 * operand.batches * operand.rows * gemm.k)));
  operand.bytes = static_cast<int64_t>(span) * operand.type->size;
  ChooseAccess(gemm, operand);
  return operand;
}

// `k_is_column` for A. Writes the canonical strides back to `given`.
absl::StatusOr<Operand> ReadOperand(std::string_view name, const Gemm& gemm, const DataType* type,
                                    int64_t rows, bool is_set, bool k_is_column,
                                    v1::Matmul::Operand& given) {
  const int64_t batches = gemm.grouped(Range::kM) && !k_is_column ? gemm.groups->count
                          : gemm.groups                           ? 1
                                                                  : gemm.batch;
  Operand operand = {.type = type,
                     .rows = rows,
                     .batches = batches,
                     .row_stride = gemm.k,
                     .k_stride = 1,
                     .batch_stride = rows * gemm.k};
  if (is_set) {
    operand.row_stride = k_is_column ? given.row_stride() : given.column_stride();
    operand.k_stride = k_is_column ? given.column_stride() : given.row_stride();
    operand.batch_stride = given.batch_stride();
    operand.misaligned = given.misaligned();
  }
  KC_ASSIGN_OR_RETURN(operand, MakeOperand(name, gemm, operand));
  given.set_row_stride(k_is_column ? operand.row_stride : operand.k_stride);
  given.set_column_stride(k_is_column ? operand.k_stride : operand.row_stride);
  given.set_batch_stride(operand.batch_stride);
  given.set_misaligned(operand.misaligned);
  return operand;
}

absl::Status ReadRange(const v1::Matmul& matmul, Gemm& gemm) {
  if (matmul.least_m() == 0 && matmul.least_k() == 0) return absl::OkStatus();
  const bool along_m = matmul.least_k() == 0;
  const Range range = along_m ? Range{Range::kM, matmul.least_m(), gemm.m}
                              : Range{Range::kK, matmul.least_k(), gemm.k};
  KC_RETURN_IF_ERROR(CheckRange(along_m ? "least_m" : "least_k", range.least, 1, range.most - 1));
  if (gemm.trivial() || matmul.batch() != 1 || (!along_m && matmul.least_m() != 0)) {
    return absl::InvalidArgumentError("a range is for m or k of one GEMM that is not empty");
  }
  if (gemm.groups && gemm.groups->dimension != range.dimension) {
    return absl::InvalidArgumentError("a range must be along the dimension that has the groups");
  }
  if (along_m ? !gemm.a.k_major : gemm.a.k_major || gemm.b.k_major) {
    return absl::InvalidArgumentError(along_m ? "a range of m needs a row-major A"
                                              : "a range of k needs 16-bit operands in layout tn");
  }
  gemm.range = range;
  gemm.a.open = true;
  gemm.b.open = !along_m;
  return absl::OkStatus();
}

absl::Status ReadGroups(const v1::Matmul& matmul, Gemm& gemm) {
  if (matmul.m_groups() == 0 && matmul.k_groups() == 0) return absl::OkStatus();
  if (matmul.m_groups() != 0 && matmul.k_groups() != 0) {
    return absl::InvalidArgumentError("groups divide m or k, but not both");
  }
  const bool along_m = matmul.m_groups() != 0;
  gemm.groups = {along_m ? Range::kM : Range::kK, along_m ? matmul.m_groups() : matmul.k_groups()};
  KC_RETURN_IF_ERROR(CheckRange("the number of groups", gemm.groups->count, 1, kMaxGroups));
  if (gemm.a.type->size > 2) {
    return absl::InvalidArgumentError("groups need 16-bit or FP8 operands");
  }
  if (gemm.batch != 1 || matmul.bias()) {
    return absl::InvalidArgumentError("groups cannot go with a batch or a bias");
  }
  if (!along_m) gemm.batch = gemm.groups->count;
  return absl::OkStatus();
}

absl::Status ReadEpilogue(const v1::Matmul& matmul, Gemm& gemm) {
  if (matmul.epilogue().empty()) return absl::OkStatus();
  KC_ASSIGN_OR_RETURN(gemm.epilogue, Epilogue::From(matmul.epilogue()));
  if (gemm.a.type->size != 2 || gemm.n % 8 != 0) {
    return absl::InvalidArgumentError(
        "an epilogue needs 16-bit operands, and an n that is a multiple of 8");
  }
  if (gemm.bias || gemm.activation != v1::Matmul::NONE) {
    return absl::InvalidArgumentError("with an epilogue, a bias and an activation are its steps");
  }
  if (gemm.trivial() || gemm.batch != 1 || gemm.groups || gemm.open(Range::kK)) {
    return absl::InvalidArgumentError(
        "an epilogue is for one GEMM that is not empty, and not for a batch, groups or a range of "
        "k");
  }
  return absl::OkStatus();
}

absl::Status ReadMatmul(v1::Matmul& matmul, Gemm& gemm) {
  if (!matmul.has_batch()) matmul.set_batch(1);
  KC_RETURN_IF_ERROR(CheckRange("m", gemm.m = matmul.m(), 0, kMaxSize));
  KC_RETURN_IF_ERROR(CheckRange("n", gemm.n = matmul.n(), 0, kMaxSize));
  KC_RETURN_IF_ERROR(CheckRange("k", gemm.k = matmul.k(), 0, kMaxSize));
  KC_RETURN_IF_ERROR(CheckRange("batch", gemm.batch = matmul.batch(), 0, kMaxSize));
  KC_RETURN_IF_ERROR(ReadGroups(matmul, gemm));
  KC_RETURN_IF_ERROR(ReadFp8Types(matmul, gemm));
  KC_RETURN_IF_ERROR(CheckCount("the output", 1.0 * gemm.batch * gemm.m * gemm.n));
  if (!v1::Matmul::Activation_IsValid(matmul.activation())) {
    return absl::InvalidArgumentError("the activation is not one that this daemon knows");
  }
  gemm.bias = matmul.bias();
  gemm.activation = matmul.activation();

  const bool has_a = matmul.has_a(), has_b = matmul.has_b();
  KC_ASSIGN_OR_RETURN(
      gemm.a, ReadOperand("A", gemm, gemm.a.type, gemm.m, has_a, true, *matmul.mutable_a()));
  KC_ASSIGN_OR_RETURN(
      gemm.b, ReadOperand("B", gemm, gemm.b.type, gemm.n, has_b, false, *matmul.mutable_b()));
  if (gemm.grouped(Range::kM) && !gemm.a.k_major) {  // TMA could not start a tile at any row.
    gemm.a.k_major = true;
    std::swap(gemm.a.outer, gemm.a.inner);
    gemm.a = Packed(gemm.a);
  }
  KC_RETURN_IF_ERROR(ReadRange(matmul, gemm));
  KC_RETURN_IF_ERROR(ReadEpilogue(matmul, gemm));
  return gemm.scaled() ? ReadScales(*matmul.mutable_fp8(), gemm) : absl::OkStatus();
}

absl::StatusOr<cuda::ConvGeometry> ReadGeometry(v1::Conv2dWeightGrad& conv) {
  v1::Conv2dWeightGrad::Size ones;
  ones.set_height(1);
  ones.set_width(1);
  if (!conv.has_stride()) *conv.mutable_stride() = ones;
  if (!conv.has_dilation()) *conv.mutable_dilation() = ones;
  const auto check = [](std::string_view name, const v1::Conv2dWeightGrad::Size& size, int low) {
    KC_RETURN_IF_ERROR(
        CheckRange(fmt::format("the {} height", name), size.height(), low, kMaxImageSide));
    return CheckRange(fmt::format("the {} width", name), size.width(), low, kMaxImageSide);
  };
  KC_RETURN_IF_ERROR(check("input's", conv.input(), 1));
  KC_RETURN_IF_ERROR(check("filter's", conv.filter(), 1));
  KC_RETURN_IF_ERROR(check("stride's", conv.stride(), 1));
  KC_RETURN_IF_ERROR(check("padding's", *conv.mutable_padding(), 0));
  KC_RETURN_IF_ERROR(check("dilation's", conv.dilation(), 1));
  KC_RETURN_IF_ERROR(CheckRange("in_channels", conv.in_channels(), 0, kMaxSize));
  return cuda::ConvGeometry{.channels = static_cast<int>(conv.in_channels()),
                            .height = conv.input().height(),
                            .width = conv.input().width(),
                            .filter_height = conv.filter().height(),
                            .filter_width = conv.filter().width(),
                            .stride_y = conv.stride().height(),
                            .stride_x = conv.stride().width(),
                            .padding_y = conv.padding().height(),
                            .padding_x = conv.padding().width(),
                            .dilation_y = conv.dilation().height(),
                            .dilation_x = conv.dilation().width(),
                            .channels_last = conv.channels_last()};
}

absl::Status ReadConv(v1::Conv2dWeightGrad& conv, Gemm& gemm) {
  KC_ASSIGN_OR_RETURN(cuda::ConvGeometry w, ReadGeometry(conv));
  KC_RETURN_IF_ERROR(CheckRange("batch", gemm.summed_batches = conv.batch(), 0, kMaxSize));
  KC_RETURN_IF_ERROR(CheckRange("out_channels", gemm.m = conv.out_channels(), 0, kMaxSize));
  const int padded_height = w.height + 2 * w.padding_y, padded_width = w.width + 2 * w.padding_x;
  const int spare_y = padded_height - 1 - (w.filter_height - 1) * w.dilation_y;
  const int spare_x = padded_width - 1 - (w.filter_width - 1) * w.dilation_x;
  if (spare_y < 0 || spare_x < 0) {
    return absl::InvalidArgumentError("the dilated filter is larger than the padded input");
  }
  w.output_width = spare_x / w.stride_x + 1;
  gemm.k = int64_t{spare_y / w.stride_y + 1} * w.output_width;
  gemm.n = int64_t{w.channels} * w.filter_height * w.filter_width;
  KC_RETURN_IF_ERROR(
      CheckCount("a padded image", 1.0 * w.channels * padded_height * padded_width, kMaxSize));
  KC_RETURN_IF_ERROR(CheckCount("each sum", 1.0 * gemm.k * gemm.summed_batches, kMaxSize));
  KC_RETURN_IF_ERROR(CheckCount("the output", 1.0 * gemm.m * gemm.n));

  const auto images = [&](const DataType* type, int64_t channels) {
    return Operand{.type = type,
                   .rows = channels,
                   .batches = gemm.summed_batches,
                   .row_stride = w.channels_last ? 1 : gemm.k,
                   .k_stride = w.channels_last ? channels : 1,
                   .batch_stride = channels * gemm.k};
  };
  KC_ASSIGN_OR_RETURN(gemm.a, MakeOperand("the gradient", gemm, images(gemm.a.type, gemm.m)));
  if (gemm.trivial() || (gemm.n == w.channels && w.stride_y * w.stride_x == 1 &&
                         w.padding_y + w.padding_x == 0)) {  // The input is a matrix as it is.
    KC_ASSIGN_OR_RETURN(gemm.b, MakeOperand("the input", gemm, images(gemm.b.type, gemm.n)));
    return absl::OkStatus();
  }

  const int64_t image = int64_t{w.channels} * w.height * w.width;
  KC_RETURN_IF_ERROR(CheckCount("the input", 1.0 * image * gemm.summed_batches));
  gemm.conv = w;
  gemm.b = {.type = gemm.b.type,
            .rows = gemm.n,
            .batches = gemm.summed_batches,
            .batch_stride = image,
            .bytes = image * gemm.summed_batches * gemm.b.type->size,
            .k_major = !w.channels_last || w.channels % 8 != 0 || gemm.b.type->size != 2,
            .matrix_stride = image};
  return absl::OkStatus();
}

}  // namespace

Operand Packed(Operand operand) {
  const int element_size = operand.type->size;
  // Whole cache lines are read faster, but would bloat short rows.
  const int64_t multiple = (operand.inner * element_size >= 1024 ? 128 : 16) / element_size;
  operand.packed = true;
  operand.outer_stride = RoundUp(operand.inner, multiple);
  operand.matrix_stride = operand.batches > 1 ? operand.outer * operand.outer_stride : 0;
  return operand;
}

absl::StatusOr<Gemm> Gemm::From(const v1::Problem& problem) {
  Gemm gemm = {.problem = problem};
  gemm.problem.DiscardUnknownFields();
  if (gemm.problem.ByteSizeLong() != problem.ByteSizeLong()) {
    return absl::InvalidArgumentError("the problem has a field that this daemon does not know");
  }
  const DataType* type = DataTypeOf(problem);
  if (type == nullptr)
    return absl::InvalidArgumentError("the dtype must be BF16, FP16, FP32, E4M3 or E5M2");
  gemm.a.type = gemm.b.type = gemm.output_type = type;
  gemm.problem.set_allow_tf32(type->tf32);
  if (!type->reduced_precision) gemm.problem.clear_allow_reduced_precision_reduction();

  if (problem.has_matmul()) {
    KC_RETURN_IF_ERROR(ReadMatmul(*gemm.problem.mutable_matmul(), gemm));
    if (gemm.groups) gemm.problem.clear_allow_reduced_precision_reduction();
  } else if (problem.has_conv2d_weight_grad()) {
    if (gemm.scaled()) return absl::InvalidArgumentError("a convolution cannot be in FP8");
    gemm.problem.clear_allow_reduced_precision_reduction();
    KC_RETURN_IF_ERROR(ReadConv(*gemm.problem.mutable_conv2d_weight_grad(), gemm));
  } else {
    return absl::InvalidArgumentError("the problem names no operation");
  }
  return gemm;
}

Gemm Gemm::At(int64_t size) const {
  v1::Problem one = problem;
  v1::Matmul& matmul = *one.mutable_matmul();
  open(Range::kM) ? matmul.set_m(size) : matmul.set_k(size);
  matmul.clear_least_m();
  matmul.clear_least_k();
  return *From(one);
}

std::vector<Buffer> Gemm::buffers() const {
  const auto matrix = [](v1::Plan::Buffer id, const Operand& operand) {
    const int size = operand.type->size;
    const int64_t stride = operand.k_major ? operand.row_stride : operand.k_stride;
    return Buffer{id, operand.bytes, operand.misaligned ? size : 16, operand.open * stride * size};
  };
  const Scales& rows = a.scales;
  const int64_t scales_per_row = rows.open ? CeilDiv(k, cuda::kScaleBlock) : rows.row_stride;
  std::vector<Buffer> all = {
      matrix(v1::Plan::A, a),
      matrix(v1::Plan::B, b),
      {v1::Plan::BIAS, bias ? n * output_type->size : 0, output_type->size},
      {v1::Plan::A_SCALES, rows.bytes, 4, open(Range::kM) * scales_per_row * 4},
      {v1::Plan::B_SCALES, b.scales.bytes, 4},
      {v1::Plan::OFFSETS, groups ? groups->count * 4 : 0, 4}};
  std::erase_if(all, [](const Buffer& buffer) { return buffer.size == 0; });
  all.push_back({v1::Plan::OUTPUT, output_bytes(), 16, open(Range::kM) ? output_bytes() / m : 0});
  std::ranges::copy(epilogue_buffers(), std::back_inserter(all));
  return all;
}

std::vector<Buffer> Gemm::epilogue_buffers() const {
  std::vector<Buffer> all;
  if (!epilogue) return all;
  const int64_t row = n * output_type->size;
  const auto add_rows = [&](v1::Plan::Buffer id, int64_t row_size) {
    all.push_back({id, m * row_size, 16, open(Range::kM) * row_size});
  };
  for (const v1::EpilogueStep::Operation load : epilogue->loads) {
    if (load == v1::EpilogueStep::LOAD_ROW) {
      all.push_back({InputBuffer(all.size()), row, 16});
    } else {
      add_rows(InputBuffer(all.size()), load == v1::EpilogueStep::LOAD_TILE ? row : sizeof(float));
    }
  }
  for (int i = 1; i < epilogue->stores; ++i) add_rows(OutputBuffer(i), row);
  if (epilogue->sums_columns) all.push_back({v1::Plan::COLUMN_SUMS, row, 16});
  return all;
}

int64_t Gemm::TilesAlongM(int64_t height) const {
  if (!grouped(Range::kM)) return CeilDiv(m, height);
  // Each group that has rows leaves half of its last tile empty.
  const int64_t with_rows = std::min<int64_t>(groups->count, m);
  return std::max(with_rows, CeilDiv(m + with_rows * height / 2, height));
}

float Gemm::tolerance() const {
  // In each step of a sum, the tensor cores cut its terms to about 13 bits below the largest.
  return a.type->tolerance + (fp8().fast_accumulation() ? 1e-3 * std::sqrt(k) : 0);
}

}  // namespace kerncache
