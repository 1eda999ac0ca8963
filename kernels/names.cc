#include "kernels/names.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "common/sha256.h"
#include "fmt/core.h"
#include "kernels/data_type.h"

namespace kerncache {
namespace {

// Returns 'n' for a dense operand of `rows` by `columns`, 't' for a dense transpose, and else 's'.
// Where both hold, returns `usual`.
char LayoutLetter(const v1::Matmul::Operand& operand, int64_t batch, int64_t rows, int64_t columns,
                  char usual) {
  const auto has_strides = [&](int64_t row, int64_t column) {
    return (rows <= 1 || operand.row_stride() == row) &&
           (columns <= 1 || operand.column_stride() == column) &&
           (batch <= 1 || operand.batch_stride() == rows * columns) && !operand.misaligned();
  };
  const bool plain = has_strides(columns, 1), transposed = has_strides(1, rows);
  if (plain && transposed) return usual;
  return plain ? 'n' : transposed ? 't' : 's';
}

std::string Strides(std::string_view name, const v1::Matmul::Operand& operand) {
  return fmt::format(" {}={},{},{}{}", name, operand.batch_stride(), operand.row_stride(),
                     operand.column_stride(), operand.misaligned() ? ",misaligned" : "");
}

std::string_view TypeName(const DataType* type) { return type == nullptr ? "?" : type->name; }

std::string Fp8Name(const v1::Matmul::Fp8& fp8, v1::Problem::DataType a_dtype) {
  std::string name = " scaling=" + absl::AsciiStrToLower(fp8.Scaling_Name(fp8.scaling()));
  if (fp8.b_dtype() && fp8.b_dtype() != a_dtype) {
    name += fmt::format(" b-dtype={}", TypeName(FindDataType(fp8.b_dtype())));
  }
  if (fp8.output_dtype() && fp8.output_dtype() != v1::Problem::BF16) {
    name += fmt::format(" out-dtype={}", TypeName(FindDataType(fp8.output_dtype())));
  }
  if (fp8.fast_accumulation()) name += " fast-accum";
  if (fp8.has_a_scales()) name += Strides("a-scales", fp8.a_scales());
  if (fp8.has_b_scales()) name += Strides("b-scales", fp8.b_scales());
  return name;
}

std::string MatmulName(const v1::Matmul& matmul, const DataType* type) {
  const int64_t batch = matmul.has_batch() ? matmul.batch() : 1;
  const int64_t b_batch = std::max<int64_t>(batch, matmul.m_groups());
  const char a =
      matmul.has_a() ? LayoutLetter(matmul.a(), batch, matmul.m(), matmul.k(), 'n') : 'n';
  const char b =
      matmul.has_b() ? LayoutLetter(matmul.b(), b_batch, matmul.k(), matmul.n(), 't') : 't';
  const auto range = [](int64_t least, int64_t most) {
    return least == 0 ? std::to_string(most) : fmt::format("{}..{}", least, most);
  };
  std::string name =
      fmt::format("{}x{}x{} {} {}{}", range(matmul.least_m(), matmul.m()), matmul.n(),
                  range(matmul.least_k(), matmul.k()), TypeName(type), a, b);
  if (batch != 1) name += fmt::format(" batch={}", batch);
  if (matmul.m_groups() != 0) name += fmt::format(" groups={}", matmul.m_groups());
  if (matmul.k_groups() != 0) name += fmt::format(" k-groups={}", matmul.k_groups());
  if (type != nullptr && type->is_fp8()) name += Fp8Name(matmul.fp8(), type->id);
  if (a == 's') name += Strides("a", matmul.a());
  if (b == 's') name += Strides("b", matmul.b());
  if (matmul.bias()) name += " +bias";
  if (matmul.activation() != v1::Matmul::NONE) {
    name += " " + absl::AsciiStrToLower(v1::Matmul::Activation_Name(matmul.activation()));
  }
  if (!matmul.epilogue().empty()) {  // Its steps would not fit on a line.
    v1::Matmul only_steps;
    *only_steps.mutable_epilogue() = matmul.epilogue();
    name += " epilogue=" + Sha256Hex(only_steps.SerializeAsString()).substr(0, 32);
  }
  return name;
}

std::string ConvName(const v1::Conv2dWeightGrad& conv, std::string_view dtype) {
  std::string name = fmt::format("conv2d-wgrad {}x{}x{}x{} {} {} filters={}x{}x{}", conv.batch(),
                                 conv.in_channels(), conv.input().height(), conv.input().width(),
                                 dtype, conv.channels_last() ? "nhwc" : "nchw", conv.out_channels(),
                                 conv.filter().height(), conv.filter().width());
  const auto add = [&](std::string_view label, const v1::Conv2dWeightGrad::Size& size, int usual) {
    if (size.height() + size.width() == 0 || (size.height() == usual && size.width() == usual))
      return;
    name += fmt::format(" {}={}x{}", label, size.height(), size.width());
  };
  add("stride", conv.stride(), 1);
  add("padding", conv.padding(), 0);
  add("dilation", conv.dilation(), 1);
  return name;
}

}  // namespace

std::string ProblemName(const v1::Problem& problem) {
  const DataType* type = DataTypeOf(problem);
  if (problem.has_conv2d_weight_grad())
    return ConvName(problem.conv2d_weight_grad(), TypeName(type));
  const v1::Matmul& matmul = problem.matmul();
  const bool full_reduction = type != nullptr && type->reduced_precision &&
                              !problem.allow_reduced_precision_reduction() &&
                              matmul.m_groups() == 0 && matmul.k_groups() == 0;
  return MatmulName(matmul, type) + (full_reduction ? " full-reduction" : "");
}

std::string ConfigName(const v1::Config& config) {
  std::string name =
      fmt::format("{} {}x{}x{}", absl::AsciiStrToLower(v1::Config::Family_Name(config.family())),
                  config.block_m(), config.block_n(), config.block_k());
  if (config.num_warps() != 0) name += fmt::format(" warps={}", config.num_warps());
  if (config.num_stages() != 0) name += fmt::format(" stages={}", config.num_stages());
  if (config.group_m() != 0) name += fmt::format(" group={}", config.group_m());
  if (config.cluster_m() > 1 || config.cluster_n() > 1) {
    name += fmt::format(" cluster={}x{}", config.cluster_m(), config.cluster_n());
  }
  if (config.split_k() > 1) name += fmt::format(" split={}", config.split_k());
  if (config.cluster_k() > 1) name += fmt::format(" cluster_k={}", config.cluster_k());
  if (config.swap_operands()) name += " swap";
  if (config.ping_pong()) name += " ping-pong";
  return name;
}

}  // namespace kerncache
